precision: fp64
model: {arch: llama, layers: 2, width: 4, heads: 1, mlp_width: 2, segment: 32}
model.memory: {tokens: 1, key_width: 2}
data: {vocabulary: 280}
curriculum: {segments: 4, mixed: false, steps: 1, validate_samples: 2}
train: {batch: 2, lr: 0.1, warmup: 0, decay: 0}
eval: {max_answer: 4}
