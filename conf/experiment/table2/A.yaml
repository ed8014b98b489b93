# @package _global_
# Conformer, full context.
defaults:
  - override /model: 12x512x8
  - override /chunking: full

name: A
pretrain: false
model: {block: conformer, convolution: regular}
