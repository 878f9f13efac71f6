"""The weights from which runs start, where those are not the task's own."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, UInt32

from repuniv_jax._config.beginnings import FRESH, SavedWeights
from repuniv_jax._config.registry import study_of, study_or_none
from repuniv_jax._config.runs import Run
from repuniv_jax._config.values import label
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.study import imported
from repuniv_jax._core.task import Params, Task
from repuniv_jax._device.mapping import compute
from repuniv_jax._engine.learner import fresh_start, noise_key
from repuniv_jax._store.trees import flatten, stack_trees, unflatten


def starting_weights(runs: Sequence[Run], tasks: Sequence[Task]) -> Params:
    return stack_trees([_of_run(run, task) for run, task in zip(runs, tasks, strict=True)])


def _of_run(run: Run, task: Task) -> Params:
    init, noise = run.settings["init"], run.settings["init_noise"]
    seeds = np.uint32(run.init_seed), np.uint32(run.split_seed)
    weights = compute(_fresh, task, *seeds)
    if init != FRESH:
        try:
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), weights)
            weights = _fitted(_chosen(init, run, task, weights), shapes)
        except InputError as error:
            raise InputError(f"init={label(init)}: {error}") from None
    return compute(_perturbed, None, weights, seeds[0], np.float32(noise)) if noise else weights


def _chosen(init: Any, run: Run, task: Task, fresh: Params) -> Params:
    if callable(init):
        return init(jax.tree.map(jax.numpy.asarray, fresh))
    study = study_or_none(study_of(task))
    if not isinstance(init, SavedWeights):
        if not (build := dict(study.named_weights if study else ()).get(init)):
            raise InputError(f"this task has no such weights. For a folder, give ./{init}.")
        return imported(build)(task)
    arrays = init.for_run(run.name, (run.init_seed, run.split_seed))
    # A subclass with its own init may have other weights than its study knows.
    if study and study.starting_weights and type(task).init is imported(study.task).init:
        return imported(study.starting_weights)(task, arrays)
    return unflatten(arrays)


def _fitted(weights: Any, shapes: Params) -> Params:
    if not isinstance(weights, dict):
        raise InputError("it must return the weights, as a dict like the one that it is given.")
    given = {name: array.shape for name, array in flatten(weights).items()}
    needed = {
        jax.tree_util.keystr(path, simple=True, separator="/"): x.shape
        for path, x in jax.tree.leaves_with_path(shapes)
    }
    if wrong := [name for name in needed | given if given.get(name) != needed.get(name)]:
        listed = [f"{x} is {given.get(x, 'missing')}, not {needed.get(x, 'absent')}" for x in wrong]
        raise InputError(
            f"{shorten('; '.join(listed), 200)}. Give the settings that go with these weights."
        )
    return jax.tree.map(lambda like, x: np.asarray(x, like.dtype), shapes, weights)


def _fresh(task: Task, init_seed: UInt32[Array, ""], split_seed: UInt32[Array, ""]) -> Params:
    return fresh_start(task, init_seed, split_seed)[0]


def _perturbed(_: None, weights: Params, seed: UInt32[Array, ""], std: Float[Array, ""]) -> Params:
    flat, restore = ravel_pytree(weights)
    return restore(flat + std * jax.random.normal(noise_key(seed), flat.shape, flat.dtype))
