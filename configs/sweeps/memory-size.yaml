# How many memory tokens does QA1 need?
extends: ../small-qa1.yaml
sweep:
  vary:
    model.memory.tokens: [1, 2, 4, 8]
  seeds: [1, 2, 3]
  evaluate: {lengths: [0k, 250, 1k, 4k], samples: 200, split: test}
