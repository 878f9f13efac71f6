"""The weights from which a run starts under `init=`, and which examples they have seen."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from repuniv_jax._config.declared import FRESH
from repuniv_jax._config.grid import Run
from repuniv_jax._config.registry import imported, study_of, study_or_none
from repuniv_jax._config.values import label
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.roles import joined, roles_of, split
from repuniv_jax._core.splits import TRAIN_MASK, TRAINED_ON, Mask, as_mask_like, train_mask_of
from repuniv_jax._core.task import Params, Task
from repuniv_jax._core.trees import by_name, structured_like
from repuniv_jax._core.weight_files import CONFIG, unflatten
from repuniv_jax._device.mapping import compute
from repuniv_jax._engine.step import Seed, fresh_start, noise_key
from repuniv_jax._store.saved_weights import SavedWeights


class Given(NamedTuple):
    weights: Params
    seen: Mask | None  # for a task whose data has a `train_mask`


def starting_weights(run: Run, task: Task) -> Given:
    init, noise = run.settings["init"], run.settings["init_noise"]
    seeds = np.uint32(run.init_seed), np.uint32(run.split_seed)
    weights, own_mask = compute(_fresh, task, *seeds)
    trained_on: Any = False
    if init != FRESH:
        try:
            chosen, trained_on = _chosen(init, run, task, weights)
            arrays = by_name(chosen)
            trained_on = arrays.pop(TRAIN_MASK, trained_on)
            weights = _shaped_like(weights, arrays)
        except InputError as error:
            raise InputError(f"init={label(init)}: {error}") from None
    if noise:
        kept = roles_of(task).untrained
        weights = compute(_perturbed, kept, weights, seeds[0], np.float32(noise))
    if own_mask is None:
        return Given(weights, None)
    return Given(weights, as_mask_like(own_mask, trained_on))


def _chosen(init: Any, run: Run, task: Task, fresh: Params) -> tuple[Any, Any]:
    """The weights, and the mask of what they were trained on: True for all, if it is not known."""
    if callable(init):
        made = init(jax.device_put(fresh))
        from_others = init(jax.device_put(jax.tree.map(lambda x: 2 * x + 1, fresh)))
        return made, any(map(_is_brought_along, *map(jax.tree.leaves, (made, from_others))))
    study = study_or_none(study_of(task))
    if not isinstance(init, SavedWeights):
        if study is None or init not in dict(study.named_weights):
            raise InputError(f"this task has no such weights. For a folder, give ./{init}.")
        build = imported(dict(study.named_weights)[init])
        return build(task), False
    arrays = dict(init.for_run(run.name, (run.init_seed, run.split_seed)))
    trained_on = arrays.pop(TRAINED_ON, True)
    # A subclass with its own init may have other weights than its study knows.
    if study and study.starting_weights and type(task).init is imported(study.task).init:
        return imported(study.starting_weights)(task, arrays), trained_on
    return unflatten({k: x for k, x in arrays.items() if not k.startswith(CONFIG)}), trained_on


def _is_brought_along(made: Any, from_other_weights: Any) -> bool:
    """An array that a function makes whatever it is given may come from a trained network."""
    return np.array_equal(made, from_other_weights) and len(np.unique(made)) > 1


def _shaped_like(fresh: Params, arrays: dict[str, Any]) -> Params:
    given = {name: np.shape(x) for name, x in arrays.items()}
    needed = {name: np.shape(x) for name, x in by_name(fresh).items()}
    wrong = [name for name in needed | given if given.get(name) != needed.get(name)]
    if wrong:
        listed = [f"{x} is {given.get(x, 'missing')}, not {needed.get(x, 'absent')}" for x in wrong]
        raise InputError(
            f"{shorten('; '.join(listed), 200)}. Give the settings that go with these weights."
        )
    weights = structured_like(fresh, unflatten(arrays))
    return jax.tree.map(lambda like, x: np.asarray(x, like.dtype), fresh, weights)


def _fresh(task: Task, init_seed: Seed, split_seed: Seed) -> tuple[Params, Mask | None]:
    params, data = fresh_start(task, init_seed, split_seed)
    return params, train_mask_of(data)


def _perturbed(kept: tuple[str, ...], params: Params, seed: Seed, std: Float[Array, ""]) -> Params:
    weights, untrained = split(params, kept)
    flat, restore = ravel_pytree(weights)
    noisy = restore(flat + std * jax.random.normal(noise_key(seed), flat.shape, flat.dtype))
    return joined(params, noisy, untrained)
