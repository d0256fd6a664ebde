task: forecast
seed: 0
device: auto
data:
  train: ../data/series.csv
  valid: 0.15
  test: null
  time: day
  series: []
  target: null
  past: []
  future: []
  calendar: true
  horizon: 2
  context: 7
  season: 7
  quantiles:
    - 0.1
    - 0.9
  normalize: window
  gaps: error
  repeats: error
  end: null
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
  - gru:
      size: 2
      layers: 1
      dropout: 0.0
      bidirectional: false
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
