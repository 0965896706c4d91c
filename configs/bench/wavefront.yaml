# Benchmark of the wavefront: one sample of 32 segments through 12 layers of ARMT.
extends: scaling.yaml
model:
  layers: 12
  memory: {kind: armt, key_width: 32}
curriculum:
  segments: 32
train:
  batch: 1
