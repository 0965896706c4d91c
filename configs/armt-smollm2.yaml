# A LoRA-tuned ARMT on SmolLM2-135M as a language model, small enough for a CPU. Set data.text to
# your documents. docs/guides/own-data.md takes it from there to transformers.
model:
  pretrained: HuggingFaceTB/SmolLM2-135M
  segment: 64
  memory: {kind: armt, tokens: 4, key_width: 32, normalize: true, sink: true}
  tuning: {kind: lora}
data:
  tasks: text
curriculum:
  segments: 4
  mixed: false
  steps: 100
  validate_every: 50
  validate_samples: 8
train:
  batch: 3
  lr: 1e-3
  memory_lr: 3e-4
