extends: base.yaml
sweep:
  vary:
    memory:
      xl: {model.memory.kind: xl}
      camelot: {model.memory.kind: camelot}
      armt: {model.memory.kind: armt, model.memory.layers: 1}
  evaluate: {lengths: [200], samples: 2}
