# A small residual net with batch norm, on Fashion-MNIST as Debian's dataset-fashion-mnist installs it.
# docs/reference/results.md has its accuracy and time.
task: image_classification
data:
  train: /usr/share/datasets/fashion-mnist
  valid: 0.05
  test: /usr/share/datasets/fashion-mnist
  crop: 1
  flip: true
model:
  - conv2d: {channels: 32, padding: same, bias: false}
  - max_pool
  - &finish [batch_norm, activation]
  - residual:
      layers:
        - conv2d: {channels: 32, padding: same, bias: false}
        - *finish
  - conv2d: {channels: 64, padding: same, bias: false}
  - max_pool
  - *finish
  - residual:
      layers:
        - conv2d: {channels: 64, padding: same, bias: false}
        - *finish
  - flatten
  - dropout: {rate: 0.2}
  - dense: {size: 128, activation: relu}
training:
  epochs: 12
  batch_size: 128
  label_smoothing: 0.1
