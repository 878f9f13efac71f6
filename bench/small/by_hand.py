"""The peer: the script that one would write with `vmap`, with CKA and matched neurons."""

import itertools
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray
from scipy.optimize import linear_sum_assignment

from bench.small import problem


def train(key: PRNGKeyArray) -> problem.Params:
    optimizer = optax.adam(problem.RATE)

    def step(state: Any, key: PRNGKeyArray) -> tuple[Any, None]:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(problem.loss)(params, key), moments)
        return (optax.apply_updates(params, updates), moments), None

    init_key, step_key = jax.random.split(key)
    params = problem.draw_weights(init_key)
    keys = jax.random.split(step_key, problem.STEPS)
    return jax.lax.scan(step, (params, optimizer.init(params)), keys)[0][0]


def main() -> None:
    params = jax.jit(jax.vmap(train))(jax.random.split(jax.random.key(0), problem.SEEDS))
    print(f"Accuracy: {jax.jit(jax.vmap(problem.accuracy))(params).mean():.3f}")
    layers = np.array(jax.jit(jax.vmap(problem.neurons, (0, None)))(params, problem.TEST_X))
    layers -= layers.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(layers.mT @ layers, axis=(1, 2))
    lengths = np.linalg.norm(layers, axis=1) + 1e-12
    ckas, matches = [], []
    for i, j in itertools.combinations(range(problem.SEEDS), 2):
        products = layers[i].T @ layers[j]
        ckas.append(np.sum(products**2) / (sizes[i] * sizes[j]))
        correlations = products / np.outer(lengths[i], lengths[j])
        matches.append(correlations[linear_sum_assignment(correlations, maximize=True)].mean())
    print(f"CKA: {np.mean(ckas):.3f}. Matched neurons: {np.mean(matches):.3f}.")


if __name__ == "__main__":
    main()
