# Copy and reverse, each split into 1, 3 and 9 segments, with each memory and with none.
# With `baton train`, this file copies 12 digits across 9 segments with RMT.
model:
  arch: llama
  layers: 3
  width: 64
  mlp_width: 128
  segment: 4
  memory: {kind: rmt, tokens: 4, key_width: 8, normalize: true, sink: 0}
data:
  tasks: copy
  symbols: 12
curriculum:
  segments: [3, 6, 9]
  mixed: false
  validate_every: 100
  validate_samples: 100
  steps: [1000, 600, 900]
  promote_at: [0.9, 0.9, 1]
train:
  batch: 32
  optimizer: muon
  lr: 3e-3
  beta2: 0.95
  warmup: [0.05, 0, 0]
  decay: [0, 0, 0.5]
sweep:
  vary:
    task:
      copy over 1: {model.segment: 36, curriculum.segments: [1, 1, 1]}
      copy over 3: {model.segment: 12, curriculum.segments: [1, 2, 3]}
      copy over 9: {model.segment: 4}
      reverse over 1: {data: {tasks: reverse, symbols: 18}, model.segment: 36, curriculum.segments: [1, 1, 1]}
      reverse over 3: {data: {tasks: reverse, symbols: 18}, model.segment: 12, curriculum.segments: [1, 2, 3]}
      reverse over 9: {data: {tasks: reverse, symbols: 18}, model.segment: 4}
    model.memory.kind: [rmt, armt, xl, none]
  evaluate: {lengths: 0k, samples: 1000, split: test}
