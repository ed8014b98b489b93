# @package _global_
# Dynamic chunks and DCConv, fine-tuned from full context.
defaults:
  - override /model: 16x512x4
  - override /chunking: dynamic

name: 07-conformer-finetuned
pretrain: true
pretrained_name: 03-conformer
model: {block: conformer, convolution: dcconv}
tokenizer: {kind: bpe, size: 1024}
