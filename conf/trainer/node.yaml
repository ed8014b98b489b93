# A machine with eight GPUs.
defaults:
  - gpu
  - _self_

devices: 8
