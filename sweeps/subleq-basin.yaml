description: does training keep the hand-built circuit, and repair it after noise?
recipe: subleq
seeds: 3
machine: 15x5bit
steps: 1500
snapshots: 5
arms:
  fresh: {}
  constructed: {init: constructed, init_noise: [0, 1e-3, 0.1]}
  rescaled: {init: rescaled, init_noise: 1e-3}
  # Steps small enough for the circuit's tolerances.
  gentle:
    init: rescaled
    init_noise: [0, 1e-3, 3e-3, 1e-2, 3e-2]
    lr: 3e-5
    weight_decay: 0
    steps: 600
