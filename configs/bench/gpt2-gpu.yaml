# Benchmark for a GPU: GPT-2's shape, 32 segments of 512 tokens, batch 4.
extends: gpt2.yaml
curriculum:
  segments: 32
train:
  batch: 4
