# ETTh1 (Zhou et al., 2021): all seven columns, 96 hours ahead, with the linear model.
task: forecast
data:
  train:
    url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f/ETT-small/ETTh1.csv
    sha256: f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066
    name: etth1/ETTh1.csv
  # The usual split: 12, 4 and 4 months of 30 days. The rest is unused.
  end: 2018-02-20 23:00
  valid: 2880
  test: 2880
  time: date
  horizon: 96
  context: 336
  smoothing: false
  quantiles: []
model: []
optimizer:
  weight_decay: 10
training:
  epochs: 5
  loss: huber
