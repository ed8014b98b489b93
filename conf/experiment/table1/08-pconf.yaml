# @package _global_
# P-Conf, full context.
defaults:
  - override /model: 16x512x4
  - override /chunking: full

name: 08-pconf
pretrain: false
model: {block: pconf, convolution: regular}
tokenizer: {kind: bpe, size: 1024}
