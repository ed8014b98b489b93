# @package _global_
# The large Conformer with dynamic chunks and DCConv, fine-tuned.
defaults:
  - override /model: 20x512x8
  - override /chunking: dynamic

name: 12-large-finetuned
pretrain: true
pretrained_name: 11-large
model: {block: conformer, convolution: dcconv}
tokenizer: {kind: bpe, size: 2048}
