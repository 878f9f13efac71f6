description: what decides an S5 network's irreps; a boosted irrep, twins, and a lower rate
recipe: fast
seeds: 12
boost_irrep: "[3,2]"
steps: 3000
snapshots: 4
arms:
  dose: {boost: [1, 1.2, 1.4, 2, 4]}
  twin: {init_noise: 1e-7}
  slow: {seeds: 8, lr: 1e-2, steps: 10000, measure_every: 200}
