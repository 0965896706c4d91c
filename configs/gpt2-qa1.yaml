# The published BABILong recipe for RMT on GPT-2 (Kuratov et al., 2024), for one task. Set
# data.stories to the bAbI directory and data.noise to PG-19. data.tasks selects another task.
model:
  pretrained: openai-community/gpt2
  dropout: 0.1
  segment: 512
  memory: {kind: rmt, tokens: 16}
data:
  tasks: qa1
  stories: builtin
  noise: builtin
  margin: 20
  trim_question: false
  separators: space
curriculum:
  segments: [1, 2, 4, 6, 8, 16, 32]
  mixed: true
  validate_every: 250
  steps: 5000
  promote_at: 0.98
  from_best: true
train:
  batch: 64
  optimizer: adamw
  lr: 1e-5
  weight_decay: 0.01
  clip: 1
  # After warm-up, the learning rate decays on a slope that reaches zero at twice the stage's steps.
  warmup: 0.1
  decay: 0.9
  decay_to: 0.5263
  restart_optimizer: true
