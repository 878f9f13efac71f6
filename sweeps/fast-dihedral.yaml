description: one-layer transformers on D59 and D61, on minibatches; about half grok
recipe: fast-transformer
group: [D59, D61]
train_frac: 0.8
batch_size: 1024
weight_decay: 0.4
schedule: linear
steps: 2500
measure_every: 250
snapshots: 4
