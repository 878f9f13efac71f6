"""All that a comparison knows of networks, and how one responds to an intervention."""

import abc
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype
from jaxtyping import Array, PyTree

from repuniv_jax._core.batches import Batch, count
from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.networks import Cache, Hook, Replacements, run_hooked
from repuniv_jax._core.numerics import take, unstack
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._device.waves import footprint_of_trace

Forward = Callable[[Params, Any, Hook], Array]
"""From one network's weights, a batch of inputs and a hook to the outputs, as at test time."""
Intervention = Callable[[Any, Any], tuple[Any, Replacements]]
"""From a batch and `which` to the inputs to run on, and the activations to replace on the way.

It is pure, and `which` may be traced. So one compiled program serves every value of `which`.
"""
Reading = TypeVar("Reading")


class Eager(abc.ABC):
    """A `Forward` that JAX cannot trace, such as PyTorch's. It holds its own weights."""

    @abc.abstractmethod
    def __call__(self, params: Params, x: Batch, hook: Hook) -> Array: ...

    @abc.abstractmethod
    def shapes(self, inputs: int) -> tuple[Any, dict[str, Any], float]:
        """Those of the outputs and of each layer for so many inputs, and `Traced.work`."""

    @abc.abstractmethod
    def slopes(
        self, x: Batch, layers: Sequence[str], direction: Array, classes: Array
    ) -> tuple[Cache, Cache]:
        """By layer, the slopes of those classes' outputs along `direction`, and the activations."""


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
    work: float  # for each input: the bytes that the pass writes, which is about what it costs


class Networks(NamedTuple):
    """Networks of one model. Each array of `params` has a row for each name."""

    model: Model
    params: Params
    names: Sequence[str]

    def rows(self, rows: slice) -> "Networks":
        return Networks(self.model, take(self.params, rows), self.names[rows])

    def traced(self, x: Batch) -> Traced:
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.params)
        return trace(self.model, shapes, x)

    def in_waves(self, width: int) -> Iterator["Networks"]:
        for first in range(0, len(self.names), width):
            yield self.rows(slice(first, first + width))

    def map(
        self, each_run: RunMapper, function: Callable, constant: Any, *stacks: Any, shared: tuple
    ) -> Any:
        """`function(constant, params, *stacks, *shared)` of each network, stacked on the host."""
        if not isinstance(self.model.forward, Eager):
            return each_run("", function, constant, self.params, *stacks, shared=shared)
        found = function(constant, self.params, *take(stacks, 0), *shared)
        return jax.tree.map(lambda x: np.asarray(x)[None], found)


def trace(model: Model, params: Params, x: Batch) -> Traced:
    """It refuses a forward pass that cannot be compared."""
    leaves, structure = jax.tree.flatten((params, x))
    shapes = tuple(
        jax.ShapeDtypeStruct(leaf.shape, canonicalize_dtype(leaf.dtype)) for leaf in leaves
    )
    return traced_shapes(model, shapes, structure)


@functools.lru_cache(maxsize=64)
def traced_shapes(model: Model, shapes: tuple, structure: Any) -> Traced:
    params, x = jax.tree.unflatten(structure, shapes)
    if isinstance(model.forward, Eager):
        outputs, cache, work = model.forward.shapes(count(x))
    else:
        outputs, cache, work = _shapes_and_work(model.forward, params, x)
    if getattr(outputs, "shape", ())[:1] != (count(x),):
        raise InputError("forward must return one array, with a row for each input.")
    compared = intervened = _chosen(cache, model.compared)
    if model.intervened is not None:
        intervened = _chosen(cache, model.intervened)
    for name, layer in (compared | intervened).items():
        if layer.shape[:1] != (count(x),) or jnp.issubdtype(layer.dtype, jnp.complexfloating):
            raise InputError(
                f"For {count(x)} inputs, the hook '{name}' gets an array of {layer.dtype} with the "
                f"shape {layer.shape}. Hand it real numbers, with a row for each input."
            )
    floats = {k: own for k, own in intervened.items() if jnp.issubdtype(own.dtype, jnp.floating)}
    return Traced(outputs, compared, floats, work)


def _shapes_and_work(forward: Forward, params: Params, x: Batch) -> tuple[Any, Cache, float]:
    def run(params: Params, x: Batch) -> tuple[Array, Cache]:
        outputs, cache = respond(forward, params, x)
        return outputs, OrderedDict(cache)  # which JAX does not sort

    operations, (outputs, cache) = jax.make_jaxpr(run, return_shape=True)(params, x)
    return outputs, cache, footprint_of_trace(operations.jaxpr).written / count(x)


def _chosen(cache: Mapping[str, Any], names: tuple[str, ...] | None) -> dict[str, Any]:
    if names is None:
        return dict(cache)
    chosen = set()
    for name in names:
        hooks = [hook for hook in cache if f".{hook}".endswith(f".{name}")]
        if not hooks:
            raise InputError(f"The network has no layer '{name}'. {suggest(name, cache)}")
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


def compared_layers(model: Model, params: Params, x: Batch) -> tuple[Array, Cache]:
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

    return in_turn(forward, reading, every_which)


def in_turn(forward: Forward, function: Callable, rows: PyTree) -> PyTree:
    """`jax.lax.map` of a function that calls `forward`, also if that cannot be traced."""
    if isinstance(forward, Eager):
        return jax.tree.map(lambda *each: np.stack(each), *map(function, unstack(rows)))
    return jax.lax.map(function, rows)
