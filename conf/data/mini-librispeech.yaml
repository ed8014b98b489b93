# @package _global_
defaults:
  - override /model: 6x144x4
  - override /optim: small

data: {train: [train-clean-5], dev: [dev-clean-2], test: []}
tokenizer: {kind: char}
