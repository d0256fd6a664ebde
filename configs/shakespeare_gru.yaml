# A character GRU on Tiny Shakespeare: the first 90% to train, the last 10% to validate.
# docs/reference/results.md has its loss and time.
task: language_model
data:
  train:
    url: https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a/data/tinyshakespeare/input.txt
    sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
    name: shakespeare/input.txt
  valid: 0.1
model:
  - embedding: {size: 64}
  - gru: {size: 384}
  - dropout: {rate: 0.25}
optimizer:
  name: graves_rmsprop
  learning_rate: 5e-4
  eps: 1e-8
  weight_decay: 1.0
  schedule: {name: cosine, warmup_steps: 100}
training:
  steps: 5000
  batch_size: 32
  sequence_length: 64
  validate_every: 1000
