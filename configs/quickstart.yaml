# The recipe of record-qa1.yaml, shortened to about two minutes on two cores.
extends: record-qa1.yaml
curriculum:
  steps: [4000, 1000, 650, 400, 110, 90]
