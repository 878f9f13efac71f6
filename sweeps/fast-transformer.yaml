description: the paper's one-layer transformer on S5, at a rate and a split that grok in minutes
recipe: fast
model: transformer
seeds: 4
train_frac: 0.6
lr: 1e-2
steps: 1200
