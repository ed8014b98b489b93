# @package _global_
# The large Conformer, full context.
defaults:
  - override /model: 20x512x8
  - override /chunking: full

name: 11-large
pretrain: false
model: {block: conformer, convolution: regular}
tokenizer: {kind: bpe, size: 2048}
