description: at what step an S5 network's irreps are decided; each seed forks into two children
recipe: fast
seeds: 12
steps: 3000
snapshots: 4
fork_at: [0, 50, 200, 400, 800, 1600]
forks: 2
fork_noise: 1e-3
