# Two inception blocks, on Fashion-MNIST as Debian's dataset-fashion-mnist installs it.
# docs/reference/results.md has its accuracy and time.
task: image_classification
data:
  train: /usr/share/datasets/fashion-mnist
  valid: 0.05
  test: /usr/share/datasets/fashion-mnist
  crop: 0
  flip: true
model:
  - conv2d: {channels: 24, padding: same, activation: relu}
  - max_pool
  - inception: {channels_1x1: 12, reduce_3x3: 16, channels_3x3: 24, channels_5x5: 6, channels_pool: 6}
  - max_pool
  - batch_norm
  - inception: {channels_1x1: 24, reduce_3x3: 32, channels_3x3: 48, reduce_5x5: 8, channels_5x5: 12, channels_pool: 12}
  - batch_norm
  - flatten
  - dropout: {rate: 0.3}
training:
  epochs: 6
  batch_size: 128
