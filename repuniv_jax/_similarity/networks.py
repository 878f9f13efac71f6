"""All that a comparison knows of networks, and how one responds to an intervention."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from jaxtyping import Array, PyTree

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
    """The part of a network that a compiler sees as constant."""

    forward: Forward
    compared: tuple[str, ...] | None = None  # names of hooks, or their last parts. None is all

    def compares(self, hook: str) -> bool:
        if self.compared is None:
            return True
        return any(f".{hook}".endswith(f".{name}") for name in self.compared)


class Networks(NamedTuple):
    """Networks of one model. Each array of `params` has a row for each name."""

    model: Model
    params: Params
    names: Sequence[str]

    def rows(self, rows: slice) -> "Networks":
        return Networks(self.model, take(self.params, rows), self.names[rows])

    def in_waves(self, width: int) -> Iterator["Networks"]:
        for first in range(0, len(self.names), width):
            yield self.rows(slice(first, first + width))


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
