# @package _global_
# Dynamic chunks, regular convolution.
defaults:
  - override /model: 16x512x4
  - override /chunking: dynamic

name: 04-conformer-regular
pretrain: false
model: {block: conformer, convolution: regular}
tokenizer: {kind: bpe, size: 1024}
