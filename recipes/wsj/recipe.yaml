defaults:
  - /model: 12x256x4
  - /optim: medium
  - _self_

data: {name: wsj, train: [train_si284], dev: [test_dev93], test: [test_eval92], convention: wsj}
tokenizer: {kind: bpe, size: 256}
