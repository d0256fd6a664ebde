task: arrays
seed: 0
device: auto
precision: float32
matmul_precision: default
init_from: null
data:
  train: ../data/sequences.npz
  valid: 0.15
  test: null
  duplicates: together
  positive: null
  rename_labels: null
  case_sensitive: false
  ordered: true
  objective: regression
  per_step: false
  standardize: true
  companions: true
model:
  - lstm:
      size: 2
      layers: 1
      dropout: 0.0
      bidirectional: true
optimizer:
  name: sgd
  learning_rate: 0.1
  schedule:
    name: constant
    warmup_steps: 0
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
  remat: false
  epochs: null
  batch_size: 4
  loss: null
  metrics: []
  average_checkpoints: 1
  min_valid: 10
  report: true
  tensorboard: false
  members: 1
  calibrate: true
  class_weights: null
  label_smoothing: 0.0
  folds: 0
  trained_folds: null
  choose_steps: false
decoding:
  threshold: 0.5
  coverage: 0.8
