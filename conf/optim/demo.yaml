# @package _global_
optim: {name: muon, epochs: 18, update_seconds: 20, lr: 0.006, warmup_steps: 40}
finetune: {epochs: 10, lr: 0.003, warmup_steps: 20}
validation: {every_epochs: 2}
