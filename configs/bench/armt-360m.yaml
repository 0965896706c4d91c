# Benchmark of memory use: ARMT on SmolLM2-360M, on 4 samples of 2 short segments of text.
model:
  pretrained: HuggingFaceTB/SmolLM2-360M
  segment: 128
  memory: {kind: armt, tokens: 8}
data:
  tasks: text
curriculum:
  segments: 2
  mixed: false
train:
  batch: 4
