# @package _global_
# Dynamic chunks, causal convolution.
defaults:
  - override /model: 16x512x4
  - override /chunking: dynamic

name: 05-conformer-causal
pretrain: false
model: {block: conformer, convolution: causal}
tokenizer: {kind: bpe, size: 1024}
