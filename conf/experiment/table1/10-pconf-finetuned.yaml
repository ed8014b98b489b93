# @package _global_
# P-Conf with dynamic chunks and DCConv, fine-tuned from full context.
defaults:
  - override /model: 16x512x4
  - override /chunking: dynamic

name: 10-pconf-finetuned
pretrain: true
pretrained_name: 08-pconf
model: {block: pconf, convolution: dcconv}
tokenizer: {kind: bpe, size: 1024}
