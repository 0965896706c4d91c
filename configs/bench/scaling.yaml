# Benchmark of layouts: 4 layers of width 256, 8 segments of 256 tokens, batch 16.
extends: small.yaml
model:
  width: 256
  segment: 256
train:
  batch: 16
