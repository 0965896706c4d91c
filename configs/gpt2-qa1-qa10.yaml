# The published recipe with one model for all of QA1-QA10.
extends: gpt2-qa1.yaml
data:
  tasks: qa1-qa10
curriculum:
  steps: 10000
