# Causal convolutions and minGRUs on Tiny Shakespeare, with the data and the optimizer of shakespeare_gru.yaml.
# docs/library/long-sequences.md has its loss and time.
task: language_model
data:
  train:
    url: https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a/data/tinyshakespeare/input.txt
    sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
    name: shakespeare/input.txt
  valid: 0.1
model:
  - embedding: {size: 128}
  - &block
    - residual:
        layers:
          - rms_norm
          - conv1d: {channels: 256, padding: causal, activation: relu, weights_init: lecun_uniform}
          - dense: {size: 128}
          - dropout: {rate: 0.1}
    - residual:
        layers:
          - rms_norm
          - min_gru: {size: 192}
          - dense: {size: 128}
          - dropout: {rate: 0.1}
  - *block
  - rms_norm
  - dropout: {rate: 0.1}
optimizer:
  weight_decay: 1.0
training:
  steps: 4600
  validate_every: 1000
