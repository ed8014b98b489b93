# @package _global_
# For about 100 hours.
optim: {epochs: 150, update_seconds: 900, lr: 0.0015, warmup_steps: 8000}
finetune: {epochs: 50, lr: 0.0005, warmup_steps: 500}
augment: {start_step: 5000}
