# nanoGPT's recipe for a CPU, on Tiny Shakespeare. docs/reference/results.md has its loss and time.
task: language_model
data:
  train:
    url: https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a/data/tinyshakespeare/input.txt
    sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
    name: shakespeare/input.txt
  valid: 0.1
model:
  - embedding: {size: 128, init_scale: 0.02}
  - positions
  - transformer: {size: 128, layers: 4, heads: 4, causal: true, bias: false}
  - tied_output
optimizer:
  name: adamw
  learning_rate: 1e-3
  b2: 0.99
  weight_decay: 0.1
  clip_norm: 1.0
  schedule: {name: cosine, warmup_steps: 100, final_share: 0.1}
training:
  steps: 2000
  batch_size: 12
  sequence_length: 64
  validate_every: 1000
