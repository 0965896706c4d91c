# Benchmark: 4 layers of width 128, 8 segments of 64 tokens, batch 32.
model:
  arch: gpt2
  layers: 4
  width: 128
  heads: 4
  vocabulary: 4096
  segment: 64
  memory: {tokens: 8}
data:
  margin: 8
curriculum:
  segments: 8
  mixed: false
train:
  batch: 32
eval:
  max_answer: 3
