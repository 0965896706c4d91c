# Benchmark: GPT-2's shape, 4 segments of 512 tokens, batch 2.
extends: small.yaml
model:
  layers: 12
  width: 768
  heads: 12
  vocabulary: 50257
  segment: 512
  memory: {tokens: 16}
curriculum:
  segments: 4
train:
  batch: 2
