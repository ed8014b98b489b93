# @package _global_
# C, fine-tuned from A.
defaults:
  - override /model: 12x512x8
  - override /chunking: dynamic

name: D
pretrain: true
pretrained_name: A
model: {block: conformer, convolution: dcconv}
