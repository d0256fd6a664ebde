# English words to phonemes (CMUdict), with an attention LSTM. docs/reference/results.md has its word error and time.
task: seq2seq
data:
  train:
    url: https://raw.githubusercontent.com/cmusphinx/cmudict/0f8072f/cmudict.dict
    sha256: 81917843c7f44ce2b094ac63873c2c7a4cf802040792c455ba3ca406891c3d22
    name: cmudict/cmudict.dict
  valid: 0.03  # the split is by word, so a word's pronunciations stay together
  test: 0.1
  rewrite:
    - [' #.*', '']  # comments
    - ['^(\S+?)(\(\d\))? ', '\1\t']  # "word(2) " becomes "word" and a tab
    - ['(?<=[A-Z])\d', '']  # stress
  tokens: [char, word]
model:
  encoder:
    - embedding: {size: 64}
    - lstm: {size: 128, bidirectional: true}
    - dropout: {rate: 0.1}
  decoder:
    - embedding: {size: 32}
    - attention_decoder: {size: 256, cell: lstm}
    - dense: {size: 128, activation: tanh}
    - dropout: {rate: 0.1}
optimizer: {learning_rate: 5e-3}
training: {epochs: 6, batch_tokens: 1536}
