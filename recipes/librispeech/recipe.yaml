defaults:
  - /model: 12x512x8
  - /optim: large
  - _self_

data:
  name: librispeech
  train: [train-clean-100, train-clean-360, train-other-500]
  dev: [dev-clean, dev-other]
  test: [test-clean, test-other]
  convention: librispeech
tokenizer: {kind: bpe, size: 1024}
