# @package _global_
# Conformer, full context.
defaults:
  - override /model: 16x512x4
  - override /chunking: full

name: 03-conformer
pretrain: false
model: {block: conformer, convolution: regular}
tokenizer: {kind: bpe, size: 1024}
