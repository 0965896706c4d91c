precision: fp64
model: {arch: llama, layers: 1, width: 8, heads: 1, mlp_width: 4, segment: 64, memory: {tokens: 1}}
data: {vocabulary: 280}
curriculum: {segments: [2, 3], steps: 3, validate_samples: 2}
train: {batch: 2}
checkpoint: {every: 2, keep: 9}
