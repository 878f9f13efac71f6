description: eight architectures on A5, to see which irreps and circuits they share
recipe: fast
group: A5
train_frac: 0.6
seeds: 8
steps: 2000
schedule: linear
snapshots: 4
arms:
  mlp: {}
  one-hot: {embedding: one_hot}
  tied: {embedding: tied}
  bias: {bias: true}
  square: {activation: square}
  two-layer: {n_layers: 2, lr: 1e-2}
  layernorm: {norm: layer, lr: 1e-2}
  transformer: {model: transformer, lr: 1e-2}
