"""Comparing two networks under the version of the inputs at which they are most alike."""

import dataclasses
from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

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
    """The pairs to `remember` are searched once, and keep that symmetry as their weights change."""

    search: Search
    remember: Collection[Pair] = ()
    _found: dict[Pair, Batch] = dataclasses.field(default_factory=dict)

    def inputs_for(self, first: Networks, others: Networks, x: Batch, each_run: RunMapper) -> Batch:
        """A version of `x` for each of the others. `first` is a single network."""
        pairs = [(first.names[0], name) for name in others.names]
        if all(pair in self._found for pair in pairs):
            return jax.tree.map(lambda *each: np.stack(each), *(self._found[x] for x in pairs))
        constant = self.search, first.model, others.model
        shared = take(first.params, 0), x
        inputs = each_run("", _best_symmetry, constant, others.params, shared=shared)
        for pair, own in zip(pairs, unstack(inputs), strict=True):
            if pair in self.remember:
                self._found[pair] = jax.tree.map(np.copy, own)
        return inputs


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
