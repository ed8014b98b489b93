# Trains on a CPU.
layers: 4
width: 96
heads: 4
feed_forward: 384
kernel: 15
subsampling_channels: 32
