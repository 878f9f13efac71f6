description: do trained networks take the hand-built one's steps?
recipe: subleq
seeds: 6
machine: 15x5bit
steps: 2000
snapshots: 2
arms:
  trained: {}
  hand-built: {init: constructed, steps: 0, seeds: 1}
