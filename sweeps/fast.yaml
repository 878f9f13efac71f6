description: the default; the paper's S5 model and split, at a rate that groks in minutes
recipe: paper
seeds: 8
lr: 3e-2
steps: 4000
measure_every: 50
snapshots: 12
