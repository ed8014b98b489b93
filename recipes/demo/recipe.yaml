defaults:
  - /model: 2x64x4
  - _self_

data: {name: demo, train: [train], dev: [dev], test: [test]}
tokenizer: {kind: unigram, size: 128}
augment: {frequency_mask_bins: 15, time_masks: 2}
optim: {epochs: 20, update_seconds: 20, lr: 0.004, warmup_steps: 150}
finetune: {epochs: 10, lr: 0.002, warmup_steps: 30}
validation: {every_epochs: 2}
