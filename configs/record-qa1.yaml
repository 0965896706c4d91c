# QA1 over millions of tokens, from scratch within ten minutes on two cores. Set data.stories to
# the bAbI directory and data.noise to a directory of books. `baton sweep` runs three seeds.
extends: small-qa1.yaml
model:
  heads: 4  # About 10% faster than 8 heads.
curriculum:
  segments: [1, 2, 4, 8, 16, 32]
  decoys: [0, 0, 0.04, 0.04, 0.03, 0.02]
  validate_every: [100, 100, 2000, 2000, 2000, 2000]
  steps: [4000, 1000, 2000, 2000, 700, 350]
  promote_at: [0.95, 0.9, never, never, never, never]
train:
  batch: 48
  # Long samples give noisy gradients, so later stages have a lower learning rate.
  lr: [1.5e-3, 1.5e-3, 1.5e-3, 1.2e-3, 7e-4, 4e-4]
  warmup: [0.01, 0, 0, 0, 0, 0]
  decay: [0, 0, 0, 0, 0, 1]
  memory_dropout: [0, 0, 0.15, 0.3, 0.3, 0.3]
sweep:
  seeds: [1, 2, 3]
  ranks: 2
  evaluate: {lengths: [0k:1000, 4k:1000, 32k, 128k, 1M], samples: 100, split: test}
