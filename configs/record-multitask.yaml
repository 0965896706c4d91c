# One RMT for QA1-QA10, from scratch, sized for an hour on two cores. Set data.stories to the bAbI
# directory and data.noise to a directory of books.
model:
  arch: llama
  layers: 4
  width: 64
  heads: 8
  mlp_width: 128
  segment: 32
  memory: {kind: rmt, tokens: 8}
data:
  tasks: {qa1: 1, qa2: 5, qa3: 3, qa4: 3, qa5: 2, qa6: 1, qa7: 3, qa8: 3, qa9: 1, qa10: 3}
  retellings: 15
curriculum:
  segments: [1, 1, 2, 4, 8, 16, 32]
  min_fraction: 0.5
  # On all ten tasks at once, a model takes many times longer to associate people with locations.
  tasks: [qa1, all, all, all, all, all, all]
  decoys: [0, 0, 0, 0, 0, 0.005, 0.005]
  validate_every: [100, 1000, 1000, 1000, 1000, 900, 800]
  steps: [4000, 5000, 6000, 7000, 4500, 1800, 800]
  promote_at: [0.97, never, never, never, never, never, never]
train:
  batch: 64
  optimizer: muon
  lr: [1.5e-3, 1e-3, 1.2e-3, 1.2e-3, 1.1e-3, 8e-4, 6e-4]
  beta2: 0.95
  warmup: [0.01, 0, 0, 0, 0, 0, 0]
  decay: [0, 0, 0, 0, 0, 0, 1]
  decay_to: 0.02
  memory_dropout: [0, 0, 0, 0, 0.1, 0.15, 0.15]
