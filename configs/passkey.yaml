# A small RMT that learns passkey retrieval over 6 segments in under two minutes on one core.
model:
  arch: llama
  layers: 2
  width: 64
  heads: 4
  mlp_width: 128
  segment: 64
  memory: {kind: rmt, tokens: 6}
data:
  tasks: passkey
curriculum:
  segments: [1, 2, 3, 6]
  min_fraction: 0.5
  validate_every: 50
  steps: [1000, 1500, 600, 200]
  promote_at: [0.95, 0.95, 0.95, never]
train:
  batch: 16
  optimizer: muon
  lr: 3e-3
  beta2: 0.95
  warmup: [0.02, 0, 0, 0]
  decay: [0, 0, 0, 1]
  decay_to: 0.02
