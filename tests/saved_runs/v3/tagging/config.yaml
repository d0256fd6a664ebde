task: tagging
seed: 0
device: auto
precision: float32
matmul_precision: default
init_from: null
data:
  train: ../data/tagged.txt
  valid: 0.15
  test: null
  duplicates: together
  encoding: null
  token_column: null
  tag_column: null
  entities: null
  layout: null
  ordered: true
  lowercase: true
  min_count: 1
  max_vocabulary: null
  max_length: 256
  word_length: 14
model:
  - embedding:
      vocabulary_size: null
      size: 4
      init_scale: 1.0
  - characters:
      reader:
        sequential:
          layers:
            - embedding:
                vocabulary_size: null
                size: 4
                init_scale: 1.0
            - global_max_pool: {}
  - crf: {}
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
  monitor: f1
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
  batch_tokens: null
  word_dropout: 0.5
