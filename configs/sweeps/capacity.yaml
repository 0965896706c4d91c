# The capacity of each memory, as in Rodkin et al. (2024): one model learns both remember and
# rewrite, and is evaluated on up to 500 pairs. A segment holds one pair, and the query has its own,
# so N segments hold N - 1 pairs. No stage ends early, so all trials train on the same samples.
model:
  arch: llama
  layers: 2
  width: 64
  heads: 2
  mlp_width: 128
  segment: 7
  memory: {kind: armt, tokens: 2, key_width: 16, normalize: true}
data:
  tasks: [remember, rewrite]
  pairs: 32
  key_symbols: 3
  value_symbols: 2
curriculum:
  segments: [3, 5, 9, 17, 33]
  min_fraction: 0.5
  validate_every: 400
  validate_samples: 100
  steps: [300, 700, 400, 300, 300]
  promote_at: never
train:
  batch: 32
  optimizer: muon
  lr: 2e-3
  beta2: 0.95
  warmup: [0.05, 0, 0, 0, 0]
  decay: [0, 0, 0, 0, 1]
sweep:
  vary:
    memory:
      armt: {model.memory.kind: armt}
      rmt: {model.memory.kind: rmt}
      gated_rmt: {model.memory.kind: gated_rmt}
      gated_deltanet: {model.memory.kind: gated_deltanet}
      titans: {model.memory.kind: titans}
      # The cache holds 8 pairs.
      xl: {model.memory.kind: xl, model.memory.cache: 56}
      # A slot for each token of training; more would only cost time there.
      camelot: {model.memory.kind: camelot, model.memory.slots: 128}
      memory_transformer: {model.memory.kind: memory_transformer}
      none: {model.memory.kind: none}
  evaluate: {lengths: [2, 4, 8, 16, 32, 64, 128, 250, 500], samples: 100, split: test}
