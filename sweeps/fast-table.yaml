description: the paper's table without S6, at rates that grok on a CPU
recipe: fast
seeds: 4
snapshots: 6
arms:
  C113-mlp: {group: C113, model: mlp, train_frac: 0.3, steps: 1500}
  C113-transformer: {group: C113, model: transformer, train_frac: 0.3, lr: 1e-2, steps: 800}
  C118-mlp: {group: C118, model: mlp, train_frac: 0.3, steps: 1500}
  C118-transformer: {group: C118, model: transformer, train_frac: 0.3, lr: 1e-2, steps: 800}
  D59-mlp: {group: D59, model: mlp, train_frac: 0.3, steps: 1500}
  # On the paper's 30% split, dihedral transformers grok unreliably at this rate.
  D59-transformer: {group: D59, model: transformer, train_frac: 0.5, lr: 1e-2, steps: 1100}
  D61-mlp: {group: D61, model: mlp, train_frac: 0.3, steps: 1500}
  D61-transformer: {group: D61, model: transformer, train_frac: 0.5, lr: 1e-2, steps: 1100}
  S5-mlp: {group: S5, model: mlp, train_frac: 0.4, steps: 3000}
  S5-transformer: {group: S5, model: transformer, train_frac: 0.6, lr: 1e-2, steps: 1200}
  A5-mlp: {group: A5, model: mlp, train_frac: 0.5, steps: 2000}
  A5-transformer: {group: A5, model: transformer, train_frac: 0.6, lr: 1e-2, steps: 2000}
