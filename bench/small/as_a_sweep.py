"""Our side: the same task as a user would give it. Its arguments are further settings."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray

import repuniv_jax
from bench.small import problem
from bench.small.problem import Params
from repuniv_jax.study import Hook


@dataclass(frozen=True)
class Patterns:
    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, dict]:
        return problem.draw_weights(init_key), {}

    def loss(self, params: Params, data: dict, key: PRNGKeyArray, step: Array) -> Array:
        return problem.loss(params, key)

    def measure(self, params: Params, data: dict) -> dict[str, Array]:
        return {"test_acc": problem.accuracy(params)}

    def inputs(self, key: PRNGKeyArray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return problem.TEST_X, problem.TEST_LABELS

    def forward(self, params: Params, x: Array, hook: Hook) -> Array:
        return problem.logits(params, x, hook)


if __name__ == "__main__":
    settings: dict[str, Any] = {"seeds": problem.SEEDS, "steps": problem.STEPS, "lr": problem.RATE}
    settings |= dict(argument.split("=", 1) for argument in sys.argv[1:])
    repuniv_jax.run_sweep(task=Patterns(), **settings)
