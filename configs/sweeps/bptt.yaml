# How many segments must the answer's gradient reach? With 1, no gradient reaches memory writes.
extends: ../small-qa1.yaml
sweep:
  vary:
    train.bptt: [1, 2, 4, full]
  seeds: [1, 2, 3]
  evaluate: {lengths: [0k, 250, 1k, 4k], samples: 200, split: test}
