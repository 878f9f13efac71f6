"""From a recipe and `key=value` settings to a list of runs, without importing jax."""
