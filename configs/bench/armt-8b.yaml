# For `baton plan`: ARMT on Llama 3.1 8B's shape, with a tied head, on 8 x 1,024 tokens of text.
model:
  arch: llama
  layers: 32
  width: 4096
  heads: 32
  key_heads: 8
  mlp_width: 14336
  vocabulary: 128256
  segment: 1024
  memory: {kind: armt, tokens: 32, key_width: 64}
data:
  tasks: text
curriculum:
  segments: 8
  mixed: false
