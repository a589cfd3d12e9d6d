# The job of ./dev demo: a small MLP on Fashion-MNIST.
model: {kind: mlp, hidden: [256]}
data: {path: data/fashion-mnist}
optimizer: {kind: sgd, lr: 0.05, momentum: 0.9, schedule: cosine}
batch_size: 64
steps: 700
seed: 0
gossip: {algorithm: low_precision, codec: minmax8, interval: 1}
