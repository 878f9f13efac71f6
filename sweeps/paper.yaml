description: the paper's exact S5 recipe (250,000 steps)
task: group
seeds: 4
group: S5
model: mlp
d_embed: 256
d_hidden: 128
train_frac: 0.4
optimizer: adamw
lr: 1e-3
beta1: 0.9
beta2: 0.98
eps: 1e-8
weight_decay: 1
steps: 250_000
measure_every: 250
snapshots: 40
