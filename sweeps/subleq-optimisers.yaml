description: SOAP against AdamW, with and without weight decay, on a machine that both can learn
recipe: subleq
seeds: 4
# 16 positions, so that a head of width 16 has room for keys that are exactly orthogonal.
machine: 15x5bit
warmup_steps: 100
steps: 4000
arms:
  soap: {}
  soap-no-decay: {weight_decay: 0}
  adamw: {optimizer: adamw}
  # At the others' rate and length, most of its seeds stop short of 99%.
  adamw-no-decay: {optimizer: adamw, weight_decay: 0, lr: 1.5e-3, steps: 5500}
