extends: base.yaml
data: {text: documents, tasks: [text, reverse]}
sweep: {evaluate: {lengths: [8, "20:3"], samples: 2, split: test}}
