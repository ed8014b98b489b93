# Sized for 1 to 20 hours. Give your data with data.train=, and perhaps data.dev= and data.test=.
defaults:
  - /model: 6x144x4
  - /optim: small
  - _self_

data: {name: custom}
tokenizer: {kind: char}
