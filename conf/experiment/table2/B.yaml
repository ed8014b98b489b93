# @package _global_
# Dynamic chunks, causal convolution.
defaults:
  - override /model: 12x512x8
  - override /chunking: dynamic

name: B
pretrain: false
model: {block: conformer, convolution: causal}
