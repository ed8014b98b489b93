# For a few hours.
layers: 6
width: 144
heads: 4
feed_forward: 576
kernel: 15
subsampling_channels: 64
