# Copying 24 digits, twice, across 9 segments of 8 tokens. It also works for data.tasks=reverse.
model:
  arch: llama
  layers: 3
  width: 64
  mlp_width: 128
  segment: 8
  memory: {kind: rmt, tokens: 8}
data:
  tasks: copy
  symbols: 24
curriculum:
  segments: [2, 3, 5, 7, 9]
  min_fraction: 0.5
  validate_every: 100
  steps: 1500
  promote_at: 0.98
train:
  batch: 32
  optimizer: muon
  lr: 2e-3
  beta2: 0.95
  warmup: [0.03, 0, 0, 0, 0]
