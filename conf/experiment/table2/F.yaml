# @package _global_
# P-Conf, dynamic chunks, DCConv, fine-tuned from E.
defaults:
  - override /model: 12x512x8
  - override /chunking: dynamic

name: F
pretrain: true
pretrained_name: E
model: {block: pconf, convolution: dcconv}
