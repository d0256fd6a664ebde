# Rare named entities (WNUT-17), with the default tagger, which ends in a CRF here. See docs/reference/results.md.
task: tagging
data:
  train:
    url: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2/wnut17train.conll
    sha256: 731820e13f71af324c6b55a1575ec2ce59fbaa2a0806f8f0400b98d56cd6a7a5
    name: wnut17/wnut17train.conll
  valid:
    url: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2/emerging.dev.conll
    sha256: e053b752b8155113ca66e7db08af5f2f5f43ab993694e4774f1ec5bad42312d8
    name: wnut17/emerging.dev.conll
  test:
    url: https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2/emerging.test.annotated
    sha256: 2aa79b764e56ec9264a1b30fdd9b70195bd00ff400b62edd8f399d5f13c178f0
    name: wnut17/emerging.test.annotated
