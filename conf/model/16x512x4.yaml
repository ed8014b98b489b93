# The paper's model for 5,000 hours.
layers: 16
width: 512
heads: 4
feed_forward: 2048
kernel: 31
subsampling_channels: 256
