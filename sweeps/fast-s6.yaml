description: the paper's MLP on S6, on minibatches, at a rate and a split that grok in minutes
recipe: fast
group: S6
seeds: 2
batch_size: 8192
lr: 2e-2
steps: 3000
measure_every: 500
snapshots: 3
