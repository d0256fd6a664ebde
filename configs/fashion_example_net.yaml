# NeuralNetwork.NET's example net, on Fashion-MNIST as Debian's dataset-fashion-mnist installs it.
# docs/reference/results.md has its accuracy and time.
task: image_classification
data:
  train: /usr/share/datasets/fashion-mnist
  valid: 0.05
  test: /usr/share/datasets/fashion-mnist
  crop: 0
  flip: true
model:
  - conv2d: {channels: 20, kernel_size: 5}
  - max_pool
  - activation: {function: leaky_relu}
  - conv2d: {channels: 40, kernel_size: 3}
  - max_pool
  - activation: {function: leaky_relu}
  - flatten
  - dense: {size: 125, activation: lecun_tanh}
  - dense: {size: 64, activation: lecun_tanh}
training:
  epochs: 10
  batch_size: 128
