# Danish parts of speech (Universal Dependencies 1.3), with the default tagger. See docs/reference/results.md.
task: tagging
data:
  duplicates: apart  # the published split, in which one sentence occurs twice
  train:
    url: https://raw.githubusercontent.com/bplank/bilstm-aux/2d35c0b/data/da-ud-train.conllu
    sha256: cf77dee0804fba3c48d02fcbf7b176fb902cc618f5070c2f07829ac84c16b601
    name: ud-danish/two-column/da-ud-train.conllu
  valid:
    url: https://raw.githubusercontent.com/bplank/bilstm-aux/2d35c0b/data/da-ud-dev.conllu
    sha256: 7060031932b10f4f46000872fb271723de3114380571bcca389ee4dcaf7de5a7
    name: ud-danish/two-column/da-ud-dev.conllu
  test:
    url: https://raw.githubusercontent.com/bplank/bilstm-aux/2d35c0b/data/da-ud-test.conllu
    sha256: 4bc3c095e82d769f1a8ca7b667ff7c9b8ecbd1d78d3f276d7464d0bcc914730e
    name: ud-danish/two-column/da-ud-test.conllu
