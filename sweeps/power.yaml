description: grokking of division modulo 97, on the two-layer transformer of Power et al. (2022)
recipe: paper
group: U97
operation: quotient
model: transformer
n_layers: 2
norm: layer
bias: true
seeds: 4
train_frac: 0.5
batch_size: 512
lr: 1e-3
warmup_steps: 10
steps: 3000
measure_every: 50
snapshots: 8
