# Memory kind x memory size x curriculum, for docs/guides/study.md.
model: {arch: llama, layers: 2, width: 64, segment: 32}
data: {tasks: detect}
curriculum: {steps: 150, validate_every: 50, validate_samples: 100, promote_at: 0.95}
train: {batch: 16, optimizer: muon, lr: 3e-3}
sweep:
  vary:
    model.memory.kind: [rmt, armt]
    model.memory.tokens: [1, 4]
    curriculum.segments: [[1, 2], [1, 2, 4, 8]]
  seeds: [1, 2, 3]
  evaluate:
    - {name: long, lengths: [2seg, 8seg, 32seg, 128seg], samples: 50}
    - {name: blank, lengths: 8seg, samples: 50, blank_memory: true}
