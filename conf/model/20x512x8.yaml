# The paper's model for 50,000 hours.
layers: 20
width: 512
heads: 8
feed_forward: 2048
kernel: 31
subsampling_channels: 256
