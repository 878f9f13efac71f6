"""What a comparison needs, taken from a task."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from repuniv_jax._core.networks import Hook
from repuniv_jax._core.optional_parts import has_part, part_of
from repuniv_jax._core.task import Params
from repuniv_jax._similarity.networks import Model
from repuniv_jax._similarity.probing import Probe, compared_layers
from repuniv_jax._similarity.symmetry import Search, best_version


@dataclass(frozen=True)
class _Forward:
    """Equal for equal tasks, as their bound methods are not, so that they share programs."""

    task: Any

    def __call__(self, params: Params, x: Array, hook: Hook) -> Array:
        return self.task.forward(params, x, hook)


def model_of(task: Any) -> Model:
    compared = part_of(task, "compared")
    if compared is not None:
        compared = tuple(compared)
    return Model(_Forward(task), compared)


def probe_of(task: Any, params: Params, count: int) -> Probe:
    x, answers = task.inputs(jax.random.key(0), count), None
    if isinstance(x, tuple) and len(x) == 2:
        x, answers = x
    return Probe.of(model_of(task), params, x, answers, part_of(task, "scored"))


def program_text(task: Any, params: Params, x: np.ndarray) -> str:
    """Tasks with the same text differ only in how they train, so one can stand for both."""
    return jax.jit(compared_layers, static_argnums=0).lower(model_of(task), params, x).as_text()


def search_of(task: Any) -> Search | None:
    if has_part(task, "best_symmetry") or has_part(task, "symmetries"):
        return _search
    return None


def _search(first: Any, params: Params, second: Any, other_params: Params, x: Array) -> Array:
    task = first.forward.task
    if has_part(task, "best_symmetry"):
        return task.best_symmetry(params, second.forward.task, other_params, x)
    versions = jnp.concatenate([x[None], jnp.asarray(task.symmetries(x))])
    return best_version(first, params, second, other_params, versions)
