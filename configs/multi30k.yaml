# English to German photo captions (Multi30k), with a small Transformer. docs/reference/results.md has its BLEU and time.
task: seq2seq
data:
  duplicates: apart  # the published split, in which one sentence occurs twice
  train:
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d/data/task1/raw/train.en.gz
      sha256: d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f
      name: multi30k/train.en.gz
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d/data/task1/raw/train.de.gz
      sha256: 726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6
      name: multi30k/train.de.gz
  valid:
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d/data/task1/raw/val.en.gz
      sha256: 14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28
      name: multi30k/val.en.gz
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d/data/task1/raw/val.de.gz
      sha256: f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a
      name: multi30k/val.de.gz
  test:
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d/data/task1/raw/test_2016_flickr.en.gz
      sha256: 611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9
      name: multi30k/test_2016_flickr.en.gz
    - url: https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d/data/task1/raw/test_2016_flickr.de.gz
      sha256: 9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8
      name: multi30k/test_2016_flickr.de.gz
  tokens: subword
  lowercase: [true, false]
  max_vocabulary: [3000, 4000]
model:
  encoder:
    - embedding: {size: 128, init_scale: 0.05}
    - layer_norm
    - positions: {encoding: sinusoidal}
    - dropout: {rate: 0.1}
    - transformer: {size: 128, layers: 3, hidden_size: 384, activation: relu, dropout: 0.1}
  decoder:
    - embedding: {size: 128, init_scale: 0.05}
    - layer_norm
    - positions: {encoding: sinusoidal}
    - dropout: {rate: 0.1}
    - transformer:
        {size: 128, layers: 3, hidden_size: 384, activation: relu, dropout: 0.1, causal: true, memory: encoder}
    - tied_output
training:
  epochs: 20
  batch_tokens: 1536
  average_checkpoints: 4
