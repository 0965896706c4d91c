# Training with and without a curriculum on about as many tokens, with mixed or fixed lengths.
extends: ../small-qa1.yaml
sweep:
  vary:
    climb:
      curriculum: {curriculum.segments: [1, 2, 4, 8]}
      none:
        curriculum: {segments: 8, steps: 1100, validate_every: 100, promote_at: never}
        train: {lr: 1.5e-3, warmup: 0.05, decay: 0.4}
    lengths:
      from one: {curriculum.min_fraction: 0}
      from half: {curriculum.min_fraction: 0.5}
      fixed: {curriculum.mixed: false}
  seeds: [1, 2, 3]
  evaluate: {lengths: [0k, 250, 1k, 4k], samples: 200, split: test}
