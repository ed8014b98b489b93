# @package _global_
# P-Conf, dynamic chunks, DCConv.
defaults:
  - override /model: 16x512x4
  - override /chunking: dynamic

name: 09-pconf-dcconv
pretrain: false
model: {block: pconf, convolution: dcconv}
tokenizer: {kind: bpe, size: 1024}
