"""Comparing two networks under the version of the inputs at which they are most alike."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from repuniv_jax._core.batches import Batch
from repuniv_jax._core.numerics import take, unstack
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.networks import Model, Networks, compared_layers
from repuniv_jax.stats._similarity import linear_cka

Pair = tuple[str, str]
Search = Callable[[Model, Params, Model, Params, Batch], Batch]
"""From two networks and `x` to the inputs that are to the second what `x` is to the first."""

_INPUTS_TO_FIND_A_SYMMETRY = 128


@dataclasses.dataclass(frozen=True)
class Symmetry:
    """The pairs to `remember` are searched once, and keep that symmetry as their weights change.

    What the search needs of one network, `reading` works out once for all of its pairs.
    """

    search: Search
    reading: Callable[[Model, Params], Params] | None = None
    remember: Collection[Pair] = ()
    _found: dict[Pair, Batch] = dataclasses.field(default_factory=dict)
    _read: dict[str, Params] = dataclasses.field(default_factory=dict)

    def prepare(self, stacks: Sequence[Networks], each_run: RunMapper) -> None:
        for networks in stacks:
            if self._read.keys() >= set(networks.names):
                continue
            read = networks.params
            if self.reading:
                read = each_run("", self.reading, networks.model, read)
            self._read.update(zip(networks.names, unstack(read), strict=True))

    def inputs_for(self, first: Networks, others: Networks, x: Batch, each_run: RunMapper) -> Batch:
        """A version of `x` for each of the others. `first` is a single network."""
        pairs = [(first.names[0], name) for name in others.names]
        if all(pair in self._found for pair in pairs):
            return _stacked([self._found[pair] for pair in pairs])
        constant = self.search, first.model, others.model
        theirs = _stacked([self._read[name] for name in others.names])
        shared = self._read[first.names[0]], x
        inputs = each_run("", _best_symmetry, constant, theirs, shared=shared)
        for pair, own in zip(pairs, unstack(inputs), strict=True):
            if pair in self.remember:
                self._found[pair] = jax.tree.map(np.copy, own)
        return inputs


def _stacked(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *each: np.stack(each), *trees)


def best_version(
    first: Model, params: Params, second: Model, other_params: Params, versions: Batch
) -> Batch:
    """The version on which the second's layers are most like the first's are on version 0."""
    few = slice(_INPUTS_TO_FIND_A_SYMMETRY)
    _, ours = compared_layers(first, params, take(versions, (0, few)))

    def likeness(x: Batch) -> Float[Array, ""]:
        _, theirs = compared_layers(second, other_params, take(x, few))
        shared = sorted(ours.keys() & theirs.keys())
        by_layer = [linear_cka(_flat(ours[name]), _flat(theirs[name])) for name in shared]
        return jnp.nansum(jnp.array(by_layer))

    return take(versions, jax.lax.map(likeness, versions).argmax())


def _flat(activation: Array) -> Float[Array, "inputs numbers"]:
    return activation.reshape(len(activation), -1)


def _best_symmetry(
    constant: tuple[Search, Model, Model], other_params: Params, params: Params, x: Batch
) -> Batch:
    search, first, second = constant
    return search(first, params, second, other_params, x)
