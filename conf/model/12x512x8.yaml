# The paper's LibriSpeech model.
layers: 12
width: 512
heads: 8
feed_forward: 2048
kernel: 31
subsampling_channels: 256
