defaults:
  - /model: 2x64x4
  - /optim: demo
  - _self_

data: {name: demo, train: [train], dev: [dev], test: [test]}
tokenizer: {kind: char}
augment: {frequency_mask_bins: 15, time_masks: 2}
loss: {ctc_weight: 0.7}
