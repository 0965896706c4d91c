# A small RMT that learns QA1 over 8 segments in about a minute on two cores. Sweeps extend it.
# For real data, set data.stories to the bAbI directory and data.noise to a directory of books.
model:
  arch: llama
  layers: 3
  width: 64
  heads: 8  # With fewer heads, the first stage takes up to twice as long.
  mlp_width: 128
  segment: 32
  memory: {kind: rmt, tokens: 4}
data:
  tasks: qa1
curriculum:
  segments: [1, 2, 4, 8]
  min_fraction: 0.5
  validate_every: [100, 100, 1000, 1000]
  steps: [5000, 1500, 400, 400]
  promote_at: [0.95, 0.9, never, never]
train:
  batch: 32
  optimizer: muon
  lr: [1.5e-3, 2e-3, 2e-3, 1.5e-3]
  beta2: 0.95
  warmup: [0.01, 0, 0, 0]
  decay: [0, 0, 0, 1]
  decay_to: 0.02
