description: 18 SUBLEQ networks in one program; seeds, instruction sets, architectures, controls
recipe: subleq
seeds: 1
arms:
  baseline: {seeds: 6}
  subneg: {instruction: subneg}
  subzero: {instruction: subzero}
  addleq: {instruction: addleq}
  wrap: {instruction: subleq-wrap}
  layernorm: {norm: layer}
  gelu: {activation: gelu}
  depth6: {n_layers: 6}
  rmsnorm: {norm: rms}
  two-heads: {n_heads: 2}
  no-decay: {weight_decay: 0}
  adamw: {optimizer: adamw, lr: 2e-3}
  reverse: {instruction: reverse}
