"""Permuting one network's units to match another's, by their weights (Ainsworth et al. 2023)."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.optimize import linear_sum_assignment

from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.networks import no_hook
from repuniv_jax._core.numerics import along_line
from repuniv_jax._core.optional_parts import has_part, part_of
from repuniv_jax._core.roles import roles_of, value_and_state
from repuniv_jax._core.task import Data, Params, Task, is_built_in
from repuniv_jax._core.trees import by_name
from repuniv_jax._device.mapping import compute
from repuniv_jax._similarity.tasks import model_of, probe_of

Weights = dict[str, np.ndarray]

_POINTS_ON_THE_LINE = 11
_MOST_ROUNDS = 100
_INPUTS_TO_CHECK = 64
_LATE_STEP = 2**30  # past any curriculum


class Aligned(NamedTuple):
    """One network made to correspond to another.

    Attributes:
        params: The second network's weights, permuted. It computes what it did before.
        before: The loss at 11 evenly spaced points, from the first network to the second.
        after: The same, from the first network to the permuted one.
    """

    params: Params
    before: Float[np.ndarray, "points"]
    after: Float[np.ndarray, "points"]


class _Axis(NamedTuple):
    weight: str
    axis: int
    places: Int[np.ndarray, "units per_unit"]  # where along the axis each unit lies


def align(task: Task, first: Params, second: Params, data: Data = None) -> Aligned:
    """Reorder the neurons and heads of `second` so that its weights lie nearest those of `first`.

    `stats.barrier` gives the rise of the loss on the straight line between them. Having none does
    not make them one mechanism. `data` is what the loss is taken on, such as
    `results.data(0)`; by default the task draws some.

    A task of your own says which axes go together in `permutable`, as in
    `{"neurons": [("W_in", 1), ("b_in", 0), ("W_out", 0)]}`. Nested weights have names such as
    `Dense_0/kernel`. Where a unit takes several places on an axis, as a head may, add an array
    with a row of places for each unit.

    Example:
        >>> from repuniv_jax import groups
        >>> task = groups.GroupTask(group="S3")
        >>> first, _ = task.init(jax.random.key(0), jax.random.key(1))
        >>> second = first | {"W_in": first["W_in"][:, ::-1], "W_U": first["W_U"][::-1]}
        >>> bool((align(task, first, second).params["W_U"] == first["W_U"]).all())
        True
    """
    ours, theirs = _copied(first), _copied(second)
    keys = jax.random.split(jax.random.key(0))
    expected, _ = jax.eval_shape(task.init, *keys)
    if not _shapes(ours) == _shapes(theirs) == _shapes(by_name(expected)):
        raise InputError("align takes two single networks of this task, such as results.params(0).")
    if not all(np.isfinite(x).all() for x in (*ours.values(), *theirs.values())):
        raise InputError("A network that has diverged cannot be aligned.")

    layers = _layers(part_of(task, "permutable"), ours)
    if not is_built_in(task):
        check_permutable(task)
    state = roles_of(task).state
    for _ in range(_MOST_ROUNDS):  # each layer's best order depends on that of its neighbours
        gains = [_reorder(layer, ours, theirs, state) for layer in layers]
        if not any(gains):
            break
    permuted = jax.tree.unflatten(jax.tree.structure(second), list(theirs.values()))

    if data is None:
        _, data = task.init(*keys)
    before = compute(_losses_between, task, first, second, data)
    after = compute(_losses_between, task, first, permuted, data)
    return Aligned(permuted, before, after)


def _copied(params: Params) -> Weights:
    return {name: np.array(x) for name, x in by_name(params).items()}


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in weights.items()}


def _layers(
    permutable: Mapping[str, Sequence[tuple]] | None, weights: Weights
) -> list[list[_Axis]]:
    if not permutable:
        raise InputError(
            "align needs to know which axes go together. Give the task an attribute such as "
            'permutable = {"neurons": [("W_in", 1), ("W_out", 0)]}.'
        )
    layers = []
    for label, entries in permutable.items():
        layer = [_axis(weights, *entry) for entry in entries]
        if len({len(axis.places) for axis in layer}) != 1:
            raise InputError(f"In permutable, the axes of '{label}' differ in length. Check them.")
        layers.append(layer)
    return layers


def _axis(weights: Weights, name: str, axis: int, places: Any = None) -> _Axis:
    if name not in weights:
        raise InputError(f"In permutable, there is no weight {name}. {suggest(name, weights)}")
    if not -weights[name].ndim <= axis < weights[name].ndim:
        raise InputError(f"In permutable, {name} has no axis {axis}: it is {weights[name].shape}.")
    if places is None:
        places = np.arange(weights[name].shape[axis])
    return _Axis(name, axis, np.asarray(places).reshape(len(places), -1))


def _reorder(layer: list[_Axis], ours: Weights, theirs: Weights, state: Sequence[str]) -> bool:
    """Put `theirs` in the best order along these axes. Returns whether that was a gain."""
    matched = [axis for axis in layer if axis.weight not in state]

    def by_unit(weights: Weights) -> Float[np.ndarray, "units numbers"]:
        parts = [np.moveaxis(weights[x.weight], x.axis, 0)[x.places] for x in matched]
        return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=float)

    likeness = by_unit(ours) @ by_unit(theirs).T
    rows, order = linear_sum_assignment(likeness, maximize=True)
    if likeness[rows, order].sum() <= likeness[rows, rows].sum():
        return False
    _permute(layer, theirs, order)
    return True


def _permute(layer: list[_Axis], weights: Weights, order: Int[np.ndarray, "units"]) -> None:
    for name, axis, places in layer:
        view = np.moveaxis(weights[name], axis, 0)
        view[places] = view[places[order]]


def check_permutable(task: Any) -> None:
    """Refuse a `permutable` under which a network would compute something else."""
    if not part_of(task, "permutable"):
        return
    params, data = compute(_jostled_start, task, np.uint32(0))
    x = None
    if has_part(task, "forward"):
        x = probe_of(task, params, _INPUTS_TO_CHECK).x
    before = compute(_what_it_computes, task, params, data, x)
    for label, layer in zip(
        task.permutable, _layers(task.permutable, _copied(params)), strict=True
    ):
        weights = _copied(params)
        _permute(layer, weights, np.roll(np.arange(len(layer[0].places)), 1))
        permuted = jax.tree.unflatten(jax.tree.structure(params), list(weights.values()))
        after = compute(_what_it_computes, task, permuted, data, x)
        if all(map(_differs, before, after)):
            raise InputError(
                f"Reordering the units of '{label}' as permutable says changes what the network "
                "computes. List every array that has an entry for each of them, with any bias, "
                "scale and running statistic."
            )


def _jostled_start(task: Task, seed: Array) -> tuple[Params, Data]:
    """Biases that all start at 0 would hide that they are left out."""
    init_key, data_key, key = jax.random.split(jax.random.key(seed), 3)
    params, data = task.init(init_key, data_key)

    def jostled(array: Array) -> Array:
        if not jnp.issubdtype(array.dtype, jnp.floating):
            return array
        return array + (array == array.ravel()[0]) * 0.3 * jax.random.uniform(key, array.shape)

    return jax.tree.map(jostled, params), data


def _what_it_computes(task: Task, params: Params, data: Data, x: Any) -> list[Array]:
    """It has changed if all of these have. Under dropout, the loss alone could mislead."""
    if x is not None:
        return [model_of(task).forward(params, x, no_hook)]
    scalars = [value for value in task.measure(params, data).values() if jnp.ndim(value) == 0]
    if not scalars:
        return [_loss(task, data, params)]
    return [_loss(task, data, params), jnp.array(scalars, jnp.float32)]


def _differs(before: np.ndarray, after: np.ndarray) -> bool:
    rounding = jnp.finfo(jnp.result_type(before, float)).eps ** 0.5
    return bool(np.abs(after.astype(float) - before).max() > rounding * np.abs(before).max())


def _losses_between(task: Task, start: Params, end: Params, data: Data) -> Float[Array, "points"]:
    loss = functools.partial(_loss, task, data)
    return along_line(loss, start, end, jnp.linspace(0, 1, _POINTS_ON_THE_LINE))


def _loss(task: Task, data: Data, params: Params) -> Float[Array, ""]:
    return value_and_state(task.loss(params, data, jax.random.key(0), jnp.int32(_LATE_STEP)))[0]
