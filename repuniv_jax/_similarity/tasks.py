"""What a comparison needs, taken from a task."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.networks import Hook
from repuniv_jax._core.optional_parts import has_part, part_of
from repuniv_jax._core.task import Params
from repuniv_jax._similarity.networks import Model, respond, trace
from repuniv_jax._similarity.probing import Probe
from repuniv_jax._similarity.symmetry import Search, best_version


@dataclass(frozen=True)
class _Forward:
    """Equal for equal tasks, as their bound methods are not, so that they share programs."""

    task: Any

    def __call__(self, params: Params, x: Array, hook: Hook) -> Array:
        uses = Counter[str]()

        def numbering(name: str, activation: Array) -> Array:
            """Two layers under one name would be overwritten with each other's activations."""
            uses[name] += 1
            if uses[name] > 1:
                name = f"use{uses[name]}.{name}"
            return hook(name, activation)

        return self.task.forward(params, x, numbering)


def model_of(task: Any) -> Model:
    return Model(_Forward(task), _names(task, "compared"), _names(task, "intervened"))


def probe_of(task: Any, params: Params, count: int) -> Probe:
    return _probe(task, params, task.inputs(jax.random.key(0), count), part_of(task, "columns"))


def more_probes_of(task: Any, params: Params, count: int) -> dict[str, Probe]:
    if not has_part(task, "more_inputs"):
        return {}
    sets = task.more_inputs(jax.random.key(1), count)
    if not isinstance(sets, Mapping) or not all(isinstance(name, str) for name in sets):
        raise InputError(
            "A task's more_inputs returns a dict of sets by name, as in {'no shortcut': x}. Each "
            "set is like what inputs returns."
        )
    return {name: _probe(task, params, given, None) for name, given in sets.items()}


def program_text(task: Any, params: Params, x: np.ndarray) -> str:
    """Tasks with the same text differ only in how they train, so one can stand for both."""
    model = model_of(task)
    lowered = jax.jit(respond, static_argnums=0).lower(model.forward, params, x)
    return f"{trace(model, params, x)}{lowered.as_text()}"


def search_of(task: Any) -> Search | None:
    if has_part(task, "best_symmetry") or has_part(task, "symmetries"):
        return _search
    return None


def _names(task: Any, part: str) -> tuple[str, ...] | None:
    names = part_of(task, part)
    if names is None:
        return None
    return tuple(names)


def _probe(task: Any, params: Params, given: Any, columns: Any) -> Probe:
    x, answers = given, None
    if isinstance(given, tuple) and len(given) == 2:
        x, answers = given
    scored = part_of(task, "scored")
    return Probe.of(model_of(task), params, x, answers, scored=scored, columns=columns)


def _search(first: Any, params: Params, second: Any, other_params: Params, x: Array) -> Array:
    task = first.forward.task
    if has_part(task, "best_symmetry"):
        return task.best_symmetry(params, second.forward.task, other_params, x)
    versions = jnp.concatenate([x[None], jnp.asarray(task.symmetries(x))])
    return best_version(first, params, second, other_params, versions)
