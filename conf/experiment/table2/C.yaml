# @package _global_
# Dynamic chunks, DCConv.
defaults:
  - override /model: 12x512x8
  - override /chunking: dynamic

name: C
pretrain: false
model: {block: conformer, convolution: dcconv}
