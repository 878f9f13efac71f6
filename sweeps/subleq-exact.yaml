description: SUBLEQ networks that run programs exactly, whatever their seed
recipe: subleq
seeds: 4
# Some seeds take four blocks to fetch the operands, and then compare them badly.
n_layers: 6
close_calls: 0.25
# Without it, some seeds fail on short programs.
blank_memory: 0.15
scored_cells: 12
# The last mistakes go at a low rate.
schedule: cosine
steps: 12000
measure_every: 500
