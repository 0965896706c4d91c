# Benchmark: any pretrained backbone, on one sample of 2 segments that also fit BERT.
model:
  pretrained: openai-community/gpt2
  segment: 499
  memory: {tokens: 10}
data:
  margin: 20
curriculum:
  segments: 2
  mixed: false
train:
  batch: 1
eval:
  max_answer: 3
