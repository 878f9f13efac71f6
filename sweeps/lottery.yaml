description: what decides an S5 network's irreps; a boosted irrep, twins, and a lower rate
recipe: fast
seeds: 12
boost_irrep: "[3,2]"
steps: 3000
snapshots: 4
arms:
  dose: {boost: [1, 2, 4, 8]}
  twin: {init_noise: 1e-7}
  slow: {seeds: 6, lr: 3e-3, steps: 24000, measure_every: 400}
