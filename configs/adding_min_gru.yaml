# The adding problem over 4,000 steps. First write its data: python -m benchmarks.adding runs/adding-data
# docs/library/long-sequences.md has its error and time.
task: arrays
data:
  train: ../runs/adding-data/train.npz
  valid: ../runs/adding-data/valid.npz
  test: ../runs/adding-data/test.npz
model:
  - min_gru: {size: 32}
  - last_step
  - dense: {size: 64, activation: relu}
