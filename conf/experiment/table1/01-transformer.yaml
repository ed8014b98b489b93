# @package _global_
# Transformer, full context.
defaults:
  - override /model: 16x512x4
  - override /chunking: full

name: 01-transformer
pretrain: false
model: {block: transformer, convolution: regular}
tokenizer: {kind: bpe, size: 1024}
