# The job of ./dev demo language: a small GPT on an English dictionary, at a quarter of a bit per
# parameter and step.
model: {kind: gpt, context: 32, width: 64, layers: 2, heads: 2}
data: {path: data/gcide/gcide.dict.dz}
optimizer: {kind: adamw, lr: 0.003, betas: [0.9, 0.95], weight_decay: 0.1, warmup_steps: 100, schedule: cosine}
batch_size: 8
steps: 1500
log_every: 50
test_every: 500
checkpoint_every: 500
seed: 0
gossip: {algorithm: pairwise, codec: minmax3, interval: 12}
