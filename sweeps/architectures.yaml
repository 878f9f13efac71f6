description: six architectures on A5, to see which irreps and circuits they share
recipe: fast
group: A5
train_frac: 0.6
seeds: 8
steps: 2000
schedule: linear
snapshots: 4
arms:
  mlp: {}
  tied: {embedding: tied}
  bias: {bias: true}
  square: {activation: square}
  two-layer: {n_layers: 2, lr: 1e-2}
  transformer: {model: transformer, lr: 1e-2}
