# RMT on BERT (Bulatov et al., 2024) as a six-way classifier of QA1's answers, with one more segment
# in each stage. Of BERT's 512 positions, [CLS], two [SEP] and the memory leave 499 for text.
extends: gpt2-qa1.yaml
model:
  pretrained: google-bert/bert-base-uncased
  arch: bert
  segment: 499
  memory: {tokens: 10}
data:
  trim_question: true
curriculum:
  segments: [1, 2, 3, 4, 5, 6, 7]
