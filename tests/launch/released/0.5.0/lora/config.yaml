# A Baton run on 1 rank with 1 CPU thread each, in fp64:
#   stage 1: pipeline 1, micro-batch 2, 1f1b, no replay
#   stage 2: pipeline 1, micro-batch 2, 1f1b, no replay
seed: 1
device: auto
precision: fp64
cuda_graphs: auto
model:
  pretrained: backbone
  arch: llama
  layers: 1
  width: 8
  heads: 1
  key_heads: auto
  mlp_width: 4
  vocabulary: auto
  dropout: 0
  segment: 64
  memory:
    kind: rmt
    tokens: 1
    key_width: 64
    normalize: false
    rescale: false
    cache: auto
    mask: causal
    slots: 10000
    threshold: 0.93
    layers: all
  tuning:
    kind: lora
    rank: 1
    alpha: 32
data:
  tasks: qa1
  stories: builtin
  noise: builtin
  tokenizer: auto
  vocabulary: 280
  margin: random
  trim_question: true
  held_out: 0.1
  question_first: false
  span: 0-1
  rename: none
  retellings: 0
  text: ""
  records: ""
  symbols: 24
  pairs: 4
  cache: ""
curriculum:
  segments: [2, 3]
  mixed: true
  min_fraction: 0
  tasks: all
  decoys: 0
  symbols: all
  validate_every: 250
  validate_samples: 2
  steps: 3
  promote_at: 0.98
  give_up_below: 0
  from_best: false
train:
  batch: 2
  micro_batch: auto
  optimizer: adamw
  lr: auto
  warmup: 0.1
  decay: 0.4
  decay_to: 0.1
  weight_decay: 0.01
  beta1: 0.9
  beta2: 0.999
  clip: 1
  restart_optimizer: false
  deterministic: false
  memory_dropout: 0
  bptt: full
  replay: auto
dist:
  pipeline: auto
  schedule: auto
  shard_optimizer: auto
  profile: auto
  memory_gib: auto
  tflops: auto
  link_gb_per_s: auto
  timeout: 30m
checkpoint:
  every: 2
  keep: 9
eval:
  batch: auto
  max_answer: 20
  prompt: auto
