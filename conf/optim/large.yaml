# @package _global_
# For about 1,000 hours.
optim: {epochs: 120, update_seconds: 3600, lr: 0.0015, warmup_steps: 10000}
finetune: {epochs: 40, lr: 0.0005, warmup_steps: 1000}
augment: {start_step: 5000}
