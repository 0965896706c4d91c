extends: base.yaml
curriculum: {steps: 1}
eval: {max_answer: 4}
sweep: {vary: {train.lr: [[1e-3, 1e-3], [1e-3, 2e-3]]}, evaluate: {lengths: [200], samples: 2}}
