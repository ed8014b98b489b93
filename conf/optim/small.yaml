# @package _global_
# For 1 to 20 hours, where Muon leaves CTC's plateau much sooner than AdamW.
optim: {name: muon, epochs: 80, update_seconds: 120, lr: 0.003, warmup_steps: 200}
finetune: {epochs: 25, lr: 0.001, warmup_steps: 50}
validation: {every_epochs: 2}
augment: {start_step: 1000}
