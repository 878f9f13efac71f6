"""All that a comparison knows of networks, and how one responds to an intervention."""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.dtypes import canonicalize_dtype
from jaxtyping import Array, PyTree

from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.networks import Cache, Hook, Replacements, run_hooked
from repuniv_jax._core.numerics import take
from repuniv_jax._core.task import Params

Forward = Callable[[Params, Any, Hook], Array]
"""From one network's weights, a batch of inputs and a hook to the outputs, as at test time."""
Intervention = Callable[[Any, Any], tuple[Any, Replacements]]
"""From a batch and `which` to the inputs to run on, and the activations to replace on the way.

It is pure, and `which` may be traced. So one compiled program serves every value of `which`.
"""
Reading = TypeVar("Reading")


class Model(NamedTuple):
    """The part of a network that a compiler sees as constant.

    Layers are named by their hooks, or by the last parts of those, as in `mlp.hook_post`.
    """

    forward: Forward
    compared: tuple[str, ...] | None = None  # the layers whose units are matched. By default all
    intervened: tuple[str, ...] | None = None  # those that are overwritten. By default the same


class Traced(NamedTuple):
    """The shapes of a forward pass. Layers are in the order in which it reaches them."""

    outputs: jax.ShapeDtypeStruct
    compared: dict[str, jax.ShapeDtypeStruct]
    intervened: dict[str, jax.ShapeDtypeStruct]


class Networks(NamedTuple):
    """Networks of one model. Each array of `params` has a row for each name."""

    model: Model
    params: Params
    names: Sequence[str]

    def rows(self, rows: slice) -> "Networks":
        return Networks(self.model, take(self.params, rows), self.names[rows])

    def traced(self, x: Any) -> Traced:
        return trace(self.model, take(self.params, 0), x)

    def in_waves(self, width: int) -> Iterator["Networks"]:
        for first in range(0, len(self.names), width):
            yield self.rows(slice(first, first + width))


def trace(model: Model, params: Params, x: Any) -> Traced:
    """It computes nothing, and refuses a forward pass that cannot be compared."""
    leaves, structure = jax.tree.flatten((params, x))
    shapes = tuple(
        jax.ShapeDtypeStruct(leaf.shape, canonicalize_dtype(leaf.dtype)) for leaf in leaves
    )
    return traced_shapes(model, shapes, structure)


@functools.lru_cache(maxsize=64)
def traced_shapes(model: Model, shapes: tuple, structure: Any) -> Traced:
    def run(params: Params, x: Array) -> tuple[Array, Cache]:
        outputs, cache = respond(model.forward, params, x)
        return outputs, OrderedDict(cache)  # which JAX does not sort

    params, x = jax.tree.unflatten(structure, shapes)
    outputs, cache = jax.eval_shape(run, params, x)
    if getattr(outputs, "shape", ())[:1] != x.shape[:1]:
        raise InputError("A task's forward returns one array, with a row for each input.")
    compared = intervened = _chosen(cache, model.compared)
    if model.intervened is not None:
        intervened = _chosen(cache, model.intervened)
    if any(layer.shape[:1] != x.shape[:1] for layer in (compared | intervened).values()):
        raise InputError("Hand the hook only activations that have a row for each input.")
    floats = {k: own for k, own in intervened.items() if jnp.issubdtype(own.dtype, jnp.floating)}
    return Traced(outputs, compared, floats)


def _chosen(cache: Mapping[str, Any], names: tuple[str, ...] | None) -> dict[str, Any]:
    if names is None:
        return dict(cache)
    chosen = set()
    for name in names:
        hooks = [hook for hook in cache if f".{hook}".endswith(f".{name}")]
        if not hooks:
            raise InputError(f"The task's forward has no hook '{name}'. {suggest(name, cache)}")
        chosen.update(hooks)
    return {hook: layer for hook, layer in cache.items() if hook in chosen}


def unchanged(batch: Any, which: None) -> tuple[Any, Replacements]:
    return batch, ()


def respond(
    forward: Forward,
    params: Params,
    batch: Any,
    intervention: Intervention = unchanged,
    which: PyTree = None,
) -> tuple[Array, Cache]:
    """One network's outputs and activations under an intervention."""
    inputs, replacements = intervention(batch, which)
    return run_hooked(lambda hook: forward(params, inputs, hook), replacements)


def compared_layers(model: Model, params: Params, x: Array) -> tuple[Array, Cache]:
    outputs, cache = respond(model.forward, params, x)
    return outputs, {name: cache[name] for name in trace(model, params, x).compared}


def respond_to_each(
    forward: Forward,
    params: Params,
    batch: Any,
    intervention: Intervention,
    every_which: PyTree,
    read: Callable[[Array, PyTree], Reading],
) -> Reading:
    """`read(outputs, which)` for each row of `every_which`, stacked. It traces the network once."""

    def reading(which: PyTree) -> Reading:
        outputs, _ = respond(forward, params, batch, intervention, which)
        return read(outputs, which)

    return jax.lax.map(reading, every_which)
