# @package _global_
# Transformer, dynamic chunks.
defaults:
  - override /model: 16x512x4
  - override /chunking: dynamic

name: 02-transformer-dct
pretrain: false
model: {block: transformer, convolution: regular}
tokenizer: {kind: bpe, size: 1024}
