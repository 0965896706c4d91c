# Ablates memory dropout and decoys in record-qa1.yaml, with a third of the steps in its later
# stages. One more setting runs all the steps with neither.
extends: ../record-qa1.yaml
curriculum:
  steps: [4000, 1000, 700, 700, 230, 120]
sweep:
  vary:
    training:
      neither: {train.memory_dropout: 0, curriculum.decoys: 0}
      decoys: {train.memory_dropout: 0}
      memory dropout: {curriculum.decoys: 0}
      both: {curriculum.decoys: [0, 0, 0.04, 0.04, 0.03, 0.02]}
      neither with all steps:
        train.memory_dropout: 0
        curriculum: {decoys: 0, steps: [4000, 1000, 2000, 2000, 700, 350]}
  seeds: [1, 2]
  evaluate: {lengths: [1k, 4k, 32k, 128k], samples: 100, split: test}
