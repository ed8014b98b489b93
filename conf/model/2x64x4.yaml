# The smallest that learns a toy task.
layers: 2
width: 64
heads: 4
feed_forward: 256
kernel: 15
subsampling_channels: 16
