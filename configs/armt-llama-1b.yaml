# ARMT on Llama 3.2 1B for language modelling, after the ARMT authors' current recipe. Set data.text
# to FineWeb-Edu's Parquet files. This config has not been trained to the end.
#
# The authors' values: the backbone, full fine-tuning, the memory section, 8 segments of 1,024
# tokens, the batch size and train.lr. Their newest work also freezes the backbone at first, and
# gives the memory 3 to 30 times the backbone's learning rate.
# Our choices: the factor 10 in that range, the step counts, the validation, the first stage's
# constant learning rate, and Baton's defaults for the rest of the schedule and for AdamW.
model:
  pretrained: meta-llama/Llama-3.2-1B
  segment: 1024
  memory: {kind: armt, tokens: 32, key_width: 64, normalize: true, window: true, sink: true}
data:
  tasks: text
curriculum:
  segments: [8, 8]
  mixed: false
  steps: [1000, 19000]
  promote_at: never
  validate_every: 500
  validate_samples: 64
train:
  batch: 64
  optimizer: adamw
  lr: 1e-5
  memory_lr: 1e-4
  freeze_backbone: [true, false]
  decay: [0, 0.4]
