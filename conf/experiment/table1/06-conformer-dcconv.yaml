# @package _global_
# Dynamic chunks, DCConv.
defaults:
  - override /model: 16x512x4
  - override /chunking: dynamic

name: 06-conformer-dcconv
pretrain: false
model: {block: conformer, convolution: dcconv}
tokenizer: {kind: bpe, size: 1024}
