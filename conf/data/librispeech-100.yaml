# @package _global_
defaults:
  - override /model: 12x256x4
  - override /optim: medium

data: {train: [train-clean-100]}
tokenizer: {size: 512}
