# For about 100 hours.
layers: 12
width: 256
heads: 4
feed_forward: 1024
kernel: 31
subsampling_channels: 128
