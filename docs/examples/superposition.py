"""The toy model of superposition (Elhage et al. 2022), with a plain list for its weights.

Five features, each of them rarely on, must pass through two neurons. They end as a pentagon. Which
feature takes which corner differs from seed to seed, so any order of the features is a symmetry.
"""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

import repuniv_jax
from repuniv_jax.study import Goal, no_hook

FEATURES = 5


@dataclass(frozen=True)
class Superposition:
    density: float = 0.05

    goal = Goal("stored all five features", "shortest_feature", 0.9)
    defaults: ClassVar = {"lr": 0.02, "weight_decay": 0, "steps": 3000, "schedule": "linear"}

    def inputs(self, key, count):
        size, chance = jax.random.uniform(key, (2, count, FEATURES))
        x = jnp.where(chance < self.density, size, 0)
        return x, x  # the answers are no classes, so the outputs are compared as they are

    def symmetries(self, x):
        orders = jnp.array(list(itertools.permutations(range(FEATURES))))
        return x[:, orders].swapaxes(0, 1)

    def forward(self, params, x, hook):
        W, bias = params
        return jax.nn.relu(hook("hidden", x @ W) @ W.T + bias)

    def init(self, init_key, data_key):
        return [0.1 * jax.random.normal(init_key, (FEATURES, 2)), jnp.zeros(FEATURES)], {}

    def loss(self, params, data, key, step):
        x, _ = self.inputs(key, 512)
        return jnp.mean((self.forward(params, x, no_hook) - x) ** 2)

    def measure(self, params, data):
        return {
            "test_loss": self.loss(params, data, jax.random.key(1), 0),
            "shortest_feature": jnp.linalg.norm(params[0], axis=1).min(),
        }


if __name__ == "__main__":
    repuniv_jax.run_sweep(task=Superposition(), seeds=8, out="runs/superposition")
