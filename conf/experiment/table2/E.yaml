# @package _global_
# P-Conf, full context.
defaults:
  - override /model: 12x512x8
  - override /chunking: full

name: E
pretrain: false
model: {block: pconf, convolution: regular}
