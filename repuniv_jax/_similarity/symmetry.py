"""Comparing two networks under the version of the inputs at which they are most alike."""

import dataclasses
from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from repuniv_jax._core.numerics import take
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.networks import Model, Networks, compared_layers
from repuniv_jax.stats._similarity import linear_cka

Pair = tuple[str, str]
Search = Callable[[Model, Params, Model, Params, Array], Array]
"""From two networks and `x` to the inputs that are to the second what `x` is to the first."""

_INPUTS_TO_FIND_A_SYMMETRY = 128


@dataclasses.dataclass(frozen=True)
class Symmetry:
    """The pairs to `remember` are searched once, and keep that symmetry as their weights change."""

    search: Search
    remember: Collection[Pair] = ()
    _found: dict[Pair, np.ndarray] = dataclasses.field(default_factory=dict)

    def inputs_for(
        self, first: Networks, others: Networks, x: np.ndarray, each_run: RunMapper
    ) -> np.ndarray:
        """A version of `x` for each of the others. `first` is a single network."""
        pairs = [(first.names[0], name) for name in others.names]
        if all(pair in self._found for pair in pairs):
            return np.stack([self._found[pair] for pair in pairs])
        constant = self.search, first.model, others.model
        shared = take(first.params, 0), x
        inputs = each_run("", _best_symmetry, constant, others.params, shared=shared)
        for pair, own in zip(pairs, inputs, strict=True):
            if pair in self.remember:
                self._found[pair] = own.copy()
        return inputs


def best_version(
    first: Model, params: Params, second: Model, other_params: Params, versions: Array
) -> Array:
    """The version on which the second's layers are most like the first's are on version 0."""
    _, ours = compared_layers(first, params, versions[0, :_INPUTS_TO_FIND_A_SYMMETRY])

    def likeness(x: Array) -> Float[Array, ""]:
        _, theirs = compared_layers(second, other_params, x[:_INPUTS_TO_FIND_A_SYMMETRY])
        shared = sorted(ours.keys() & theirs.keys())
        by_layer = [linear_cka(_flat(ours[name]), _flat(theirs[name])) for name in shared]
        return jnp.nansum(jnp.array(by_layer))

    return versions[jax.lax.map(likeness, versions).argmax()]


def _flat(activation: Array) -> Float[Array, "inputs numbers"]:
    return activation.reshape(len(activation), -1)


def _best_symmetry(
    constant: tuple[Search, Model, Model], other_params: Params, params: Params, x: Array
) -> Array:
    search, first, second = constant
    return search(first, params, second, other_params, x)
