description: the paper's table; 7 groups x 2 models x 4 seeds, for an accelerator
recipe: paper
snapshots: 12
arms:
  C113-mlp: {group: C113, model: mlp, train_frac: 0.3, steps: 250_000}
  C113-transformer: {group: C113, model: transformer, train_frac: 0.3, steps: 50_000}
  C118-mlp: {group: C118, model: mlp, train_frac: 0.3, steps: 250_000}
  C118-transformer: {group: C118, model: transformer, train_frac: 0.3, steps: 50_000}
  D59-mlp: {group: D59, model: mlp, train_frac: 0.3, steps: 250_000}
  D59-transformer: {group: D59, model: transformer, train_frac: 0.3, steps: 100_000}
  D61-mlp: {group: D61, model: mlp, train_frac: 0.3, steps: 250_000}
  D61-transformer: {group: D61, model: transformer, train_frac: 0.3, steps: 100_000}
  S5-mlp: {group: S5, model: mlp, train_frac: 0.4, steps: 250_000}
  S5-transformer: {group: S5, model: transformer, train_frac: 0.6, steps: 50_000}
  S6-mlp: {group: S6, model: mlp, train_frac: 0.25, steps: 100_000}
  S6-transformer: {group: S6, model: transformer, train_frac: 0.4, steps: 20_000}
  A5-mlp: {group: A5, model: mlp, train_frac: 0.5, steps: 250_000}
  A5-transformer: {group: A5, model: transformer, train_frac: 0.6, steps: 250_000}
