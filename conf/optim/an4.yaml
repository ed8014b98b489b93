# @package _global_
optim: {name: muon, epochs: 50, update_seconds: 30, lr: 0.004, warmup_steps: 50}
finetune: {epochs: 30, lr: 0.002, warmup_steps: 30}
validation: {every_epochs: 2}
