"""What a comparison needs, taken from a task."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from repuniv_jax._core.batches import Batch, as_batch
from repuniv_jax._core.errors import InputError, blaming
from repuniv_jax._core.networks import Hook
from repuniv_jax._core.optional_parts import has_part, part_of
from repuniv_jax._core.task import Params, is_built_in
from repuniv_jax._similarity.hooking import numbering, run_anywhere
from repuniv_jax._similarity.networks import Model, respond, trace
from repuniv_jax._similarity.probing import Probe
from repuniv_jax._similarity.symmetry import Pair, Search, Symmetry, best_version


@dataclass(frozen=True)
class _Forward:
    """Equal for equal tasks, as their bound methods are not, so that they share programs."""

    task: Any

    def __call__(self, params: Params, x: Batch, hook: Hook) -> Array:
        if is_built_in(self.task):  # which has no hook in a transform, so one trace is enough
            return self.task.forward(params, x, hook)
        return run_anywhere(functools.partial(self.task.forward, params, x), numbering(hook))


def model_of(task: Any) -> Model:
    return Model(_Forward(task), _names(task, "compared"), _names(task, "intervened"))


def probe_of(task: Any, params: Params, count: int) -> Probe:
    with blaming("The task's inputs fails"):
        given = task.inputs(jax.random.key(0), count)
    return _probe(task, params, given, part_of(task, "columns"))


def more_probes_of(task: Any, params: Params, count: int) -> dict[str, Probe]:
    if not has_part(task, "more_inputs"):
        return {}
    with blaming("The task's more_inputs fails"):
        sets = task.more_inputs(jax.random.key(1), count)
    if not isinstance(sets, Mapping) or not all(isinstance(name, str) for name in sets):
        raise InputError(
            "A task's more_inputs returns a dict of sets by name, as in {'no shortcut': x}. Each "
            "set is like what inputs returns."
        )
    return {name: _probe(task, params, given, None) for name, given in sets.items()}


def program_text(task: Any, params: Params, x: Batch) -> str:
    """Tasks with the same text differ only in how they train, so one can stand for both."""
    model = model_of(task)
    lowered = jax.jit(respond, static_argnums=0).lower(model.forward, params, x)
    return f"{trace(model, params, x)}{lowered.as_text()}"


def search_of(task: Any) -> Search | None:
    if has_part(task, "best_symmetry") or has_part(task, "symmetries"):
        return _search
    return None


def symmetry_of(task: Any, remember: Collection[Pair] = ()) -> Symmetry | None:
    search = search_of(task)
    if search is None:
        return None
    # Only our own tasks have it, since a user's best_symmetry is promised the plain weights.
    if is_built_in(task) and hasattr(task, "_read_for_symmetry"):
        return Symmetry(search, _reading_for_symmetry, remember)
    return Symmetry(search, None, remember)


def _reading_for_symmetry(model: Any, params: Params) -> Params:
    return model.forward.task._read_for_symmetry(params)


def _names(task: Any, part: str) -> tuple[str, ...] | None:
    names = part_of(task, part)
    if names is None:
        return None
    return tuple(names)


def _probe(task: Any, params: Params, given: Any, columns: Any) -> Probe:
    x, answers, advice = given, None, ""
    if type(given) is tuple and len(given) == 2:
        x, answers = given
        advice = (
            "Forward gets only the first of the two things that inputs returns, since such a "
            "tuple means (x, answers). If both are inputs, return them in a dict or a list."
        )
    model, x = model_of(task), as_batch(x, "What the task's inputs returns")
    with blaming("The task's forward fails on its inputs", advice):
        trace(model, params, x)
    with blaming("The task's runs cannot be compared"):
        return Probe.of(model, params, x, answers, scored=part_of(task, "scored"), columns=columns)


def _search(first: Any, params: Params, second: Any, other_params: Params, x: Batch) -> Batch:
    task = first.forward.task
    if has_part(task, "best_symmetry"):
        return task.best_symmetry(params, second.forward.task, other_params, x)
    versions = jax.tree.map(
        lambda own, others: jnp.concatenate([own[None], jnp.asarray(others)]), x, task.symmetries(x)
    )
    return best_version(first, params, second, other_params, versions)
