# The paper's 24-layer Transformer LM. Its width and its schedule are ours.
transformer: true
model: {layers: 24, width: 512, heads: 8, feed_forward: 2048, dropout: 0.0}
optim: {epochs: 10, update_tokens: 200000, lr: 0.001, warmup_steps: 4000}
