"""The weights from which a run starts under `init=`, and which examples they have seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.dtypes import prng_key
from jax.extend.core import Literal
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
        return init(jax.device_put(fresh)), _brings_weights_along(init, fresh)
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


def _brings_weights_along(init: Callable, fresh: Params) -> bool:
    """Whether a function adds arrays of its own, or masks with some. Those may be trained."""

    def on_all(value: float) -> list[np.ndarray]:
        made = init(jax.device_put(jax.tree.map(lambda x: np.full_like(x, value), fresh)))
        return [np.nan_to_num(x) for x in jax.tree.leaves(made)]

    try:
        own = _arrays_in(init, fresh)
    except Exception:  # it computes in NumPy, so only what it returns can be seen
        with np.errstate(all="ignore"):
            return any(map(_varies, on_all(0))) or any(map(_varies_throughout, on_all(1)))
    shapes = {x.shape for x in jax.tree.leaves(fresh)}
    is_like_weights = any(x.shape in shapes and _varies_throughout(x) for x in own)
    return is_like_weights or (any(map(_varies, own)) and any(map(_varies, on_all(0))))


def _arrays_in(init: Callable, fresh: Params) -> list[np.ndarray]:
    with jax.disable_jit():  # so that none hides in an inner trace
        trace = jax.make_jaxpr(lambda weights: init(weights))(fresh)
    variables = [*trace.jaxpr.outvars, *(x for operation in trace.eqns for x in operation.invars)]
    arrays = [*trace.consts, *(x.val for x in variables if isinstance(x, Literal))]
    return [
        np.asarray(x) for x in arrays if not jax.dtypes.issubdtype(jax.typeof(x).dtype, prng_key)
    ]


def _varies(array: np.ndarray) -> bool:
    return len(np.unique(array)) > 2


def _varies_throughout(array: np.ndarray) -> bool:
    """Unlike one that only picks out whole rows or columns."""
    return array.ndim > 1 and all(np.ptp(array.astype(float), axis).any() for axis in (-1, -2))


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
