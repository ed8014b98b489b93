defaults:
  - /model: 4x96x4
  - _self_

data: {name: an4, train: [train], dev: [dev], test: [test]}
tokenizer: {kind: unigram, size: 256}
augment: {frequency_mask_bins: 15, time_masks: 2}
optim: {epochs: 40, update_seconds: 30, lr: 0.003, warmup_steps: 400}
finetune: {epochs: 20, lr: 0.0015, warmup_steps: 80}
validation: {every_epochs: 2}
