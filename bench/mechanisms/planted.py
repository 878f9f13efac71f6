"""A population as a task, whose seeds land on its networks in one step."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

import repuniv_jax
from bench.mechanisms.populations import RUNS, population
from repuniv_jax.study import Goal, Hook


@dataclass(frozen=True)
class Planted:
    """It starts from random weights, so that the null of untrained networks is a real one."""

    name: str
    draw: int = 0

    goal = Goal("reached the planted weights", "distance", 1e-3, falling=True)

    def init(self, init_key: Array, data_key: Array) -> tuple[Any, Any]:
        own = jnp.abs(_tags() - jax.random.uniform(data_key)).argmin()
        networks = population(self.name, self.draw).networks
        target = jax.tree.map(lambda *each: jnp.asarray(np.stack(each))[own], *networks)
        flat, restore = ravel_pytree(target)
        return restore(0.5 * jax.random.normal(init_key, flat.shape)), {"target": flat}

    def loss(self, params: Any, data: Any, key: Array | None, step: Array | None) -> Array:
        return jnp.sum((ravel_pytree(params)[0] - data["target"]) ** 2) / 2

    def measure(self, params: Any, data: Any) -> dict[str, Array]:
        return {"distance": self.loss(params, data, None, None)}

    def inputs(self, key: Array, count: int) -> tuple[Array, Array]:
        return population(self.name, self.draw).inputs(key, count)

    def forward(self, params: Any, x: Array, hook: Hook) -> Array:
        return population(self.name, self.draw).forward(params, x, hook)


def sweep(task: Planted, out: Path, **settings: Any) -> repuniv_jax.Results:
    _tags()  # which cannot be computed while `init` is traced
    one_step = {"optimizer": optax.sgd(1.0), "steps": 1, "seeds": RUNS, "verbose": False}
    results = repuniv_jax.run_sweep(task=task, out=out, **one_step | settings)
    assert results
    return results


@dataclass(frozen=True)
class _Tagged:
    def init(self, init_key: Array, data_key: Array) -> tuple[Any, Any]:
        return {"tag": jax.random.uniform(data_key)}, {}

    def loss(self, params: Any, data: Any, key: Array, step: Array) -> Array:
        return params["tag"]

    def measure(self, params: Any, data: Any) -> dict[str, Array]:
        return {}


@functools.cache
def _tags() -> np.ndarray:
    """`init` is not told its seed, so it knows it by the first number that its key gives."""
    return np.asarray(repuniv_jax.initialize(task=_Tagged(), seeds=RUNS)[0]["tag"])
