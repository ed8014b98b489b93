defaults:
  - /model: 12x512x8
  - /optim: large
  - _self_

data: {name: voxpopuli, language: en, train: [train], dev: [dev], test: [test], convention: voxpopuli}
tokenizer: {kind: bpe, size: 1024}
