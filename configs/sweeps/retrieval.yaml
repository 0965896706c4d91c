# Eight letter-digit pairs, split into 1, 3 and 9 segments, with each memory and with none.
# Even full attention stays at chance for thousands of steps, unless training starts with two pairs
# and a low learning rate.
model:
  arch: llama
  layers: 2
  width: 128
  mlp_width: 128
  segment: 2
  memory: {kind: rmt, tokens: 4, key_width: 8, normalize: true, sink: 0}
data:
  tasks: retrieval
  pairs: 8
curriculum:
  segments: [3, 5, 9]
  symbols: [2, 4, 8]
  mixed: false
  validate_every: 100
  validate_samples: 100
  steps: [2000, 800, 1000]
  promote_at: [0.97, 0.95, 1]
train:
  batch: 64
  optimizer: muon
  lr: 5e-4
  beta2: 0.95
  warmup: [0.02, 0, 0]
  decay: [0, 0, 0.5]
sweep:
  vary:
    segments:
      1: {model.segment: 18, curriculum.segments: [1, 1, 1]}
      3: {model.segment: 6, curriculum.segments: [1, 2, 3]}
      9: {model.segment: 2}
    model.memory.kind: [rmt, armt, xl, none]
  evaluate: {lengths: 0k, samples: 1000, split: test}
