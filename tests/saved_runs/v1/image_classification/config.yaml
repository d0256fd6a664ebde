task: image_classification
seed: 0
device: auto
data:
  train: ../data/images.npz
  valid: 0.15
  test: null
  positive: null
  rename_labels: null
  size:
    - 6
    - 6
  channels: 1
  fit: stretch
  crop: 0
  flip: false
  broken: error
model:
  - conv2d:
      channels: 2
      kernel_size: 3
      stride: 1
      padding: valid
      dilation: 1
      groups: 1
      flip: false
      activation: identity
      bias: true
      weights_init: he_uniform
      bias_init: zeros
  - batch_norm:
      per: channel
      average: exponential
      momentum: 0.1
      eps: 1e-05
  - max_pool:
      window: 2
      stride: null
      padding: valid
      ceil_mode: false
optimizer:
  name: sgd
  learning_rate: 0.1
  schedule:
    name: constant
  weight_decay: 0.0
  l2: 0.0
  clip_value: null
  clip_norm: null
  frozen: []
  momentum: 0.0
training:
  steps: 30
  accumulate: 1
  log_every: 10
  validate_every: 30
  checkpoint_every: 30
  keep_checkpoints: 1
  monitor: loss
  patience: null
  min_improvement: 0.0
  epochs: null
  batch_size: 4
  members: 1
  loss: squared
  class_weights: null
  label_smoothing: 0.0
decoding:
  threshold: 0.5
