# Does memory lower the loss at a segment's first positions? A pretrained model, tuned with LoRA.
# Set data.text to a directory of books. A trial's report shows its loss by position.
model:
  pretrained: EleutherAI/pythia-14m
  segment: 8  # Short segments give the most segment boundaries to learn from.
  memory: {kind: rmt, tokens: 2}
  tuning: {kind: lora, rank: 64, alpha: 64, targets: qkv}
data:
  tasks: text
curriculum:
  segments: 4
  mixed: false
  validate_every: 1000
  validate_samples: 20
  steps: 1000
train:
  batch: 16
  lr: 1e-3
  warmup: 0.05
  decay: 0.6
sweep:
  vary:
    memory:
      rescaled rmt: {model.memory.rescale: true}
      rmt: {model.memory.rescale: false}
      xl: {model.memory.kind: xl, model.memory.sink: 0}
      memory transformer: {model.memory.kind: memory_transformer}
      none: {model.memory.kind: none}
  evaluate: {lengths: 128, samples: 1000, split: test}
