task: table
seed: 0
device: auto
data:
  train: ../data/table.csv
  valid: 0.15
  test: null
  target: kind
  objective: classification
  ignore: []
  group: null
  time: null
  bins: 3
  embedding_size: 1
  embedding_dropout: 0.3
  positive: null
  rename_labels: null
  columns: null
  types: null
  missing: []
  encoding: null
  separator: null
  decimal: null
  date_order: null
  skip_rows: null
  sheet: null
model:
  - dense:
      size: 3
      bias: true
      weights_init: glorot_uniform
      bias_init: zeros
      activation: identity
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
  members: 2
  loss: squared
  class_weights: null
  label_smoothing: 0.0
decoding:
  threshold: 0.5
