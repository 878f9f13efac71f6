"""The rival explanation: neurons that detect cosets (Stander et al. 2024, arXiv 2312.06581)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._algebra.subgroups import MAX_ORDER, MAX_SUBGROUPS, subgroups
from repuniv_jax.groups._analysis.applicability import require_neurons
from repuniv_jax.groups._analysis.pairs import NeuronMeans, PerElement, neuron_means
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Params, full_precision, ratio

_TIE = 1e-4  # so that rounding cannot choose between two subgroups
_TURNS = 8


class Cosets(NamedTuple):
    """For each neuron's mean activation as a function of `a`, and of `b`, the best subgroup.

    Attributes:
        subgroup: an index into `subgroups(group).members`.
        explained: the share of the function's variance between that subgroup's cosets.
        excess: that share minus what as many random classes would explain. The best subgroup
            has the largest excess, since a smaller subgroup always explains more. Where none has
            any, it is the whole group, which explains nothing.
    """

    subgroup: Int[Array, "2 neurons"]
    explained: Float[Array, "2 neurons"]
    excess: Float[Array, "2 neurons"]


@full_precision
def coset_fit(task: GroupSettings, params: Params) -> Cosets:
    """Try the left and the right cosets of every subgroup on every neuron."""
    require_neurons(task, "coset_fit")
    return cosets_given(task, neuron_means(task, params))


def cosets_given(task: GroupSettings, means: NeuronMeans) -> Cosets:
    group, found = task.group, subgroups(task.group)
    if found is None:
        raise InputError(
            f"Cosets are offered up to order {MAX_ORDER} and {MAX_SUBGROUPS:,} subgroups, and "
            f"{group} is past that. Use a smaller group."
        )
    members = jnp.asarray(found.members, jnp.float32)
    sizes = members.sum(1, keepdims=True)
    by_chance = (group.order / sizes - 1) / (group.order - 1)

    def best(function: PerElement) -> tuple[Array, ...]:
        def between_cosets(translations: Array) -> Float[Array, "subgroup neurons"]:
            # Averaging over cosets is averaging the translates by the subgroup's elements.
            overlap = jax.lax.map(lambda moved: (function * function[moved]).sum(0), translations)
            return ratio(members @ overlap / sizes, overlap[group.identity][None])

        table = jnp.asarray(group.table)
        explained = jnp.maximum(between_cosets(table), between_cosets(table.T))
        excess = explained - by_chance
        chosen = jnp.argmax(excess >= excess.max(0, keepdims=True) - _TIE, axis=0)  # the largest
        return chosen, *(jnp.take_along_axis(x, chosen[None], 0)[0] for x in (explained, excess))

    return Cosets(*jax.lax.map(best, jnp.stack([means.by_a, means.by_b])))


def turned_at_random(task: GroupSettings, means: NeuronMeans) -> NeuronMeans:
    """Neurons with the same irreps and ranks, in random directions: the null for cosets.

    In a small irrep every direction is near one that some subgroup fixes, so these score well too.
    """
    group, rng = task.group, np.random.default_rng(0)
    on_left, on_right = group.table[:, group.inverse], group.table[group.inverse]
    # A convolution's orthogonal factor is a convolution too, which turns each irrep within itself.
    mixes = rng.normal(size=(2 * _TURNS, group.order))
    factors = (np.linalg.svd(mix[on_left]) for mix in mixes)
    turns = jnp.array([left @ right[:, group.identity] for left, _, right in factors], jnp.float32)
    neuron = np.arange(means.by_a.shape[1])

    def turned(
        function: PerElement, kernels: Array, quotients: np.ndarray, own: np.ndarray
    ) -> Array:
        return jax.lax.map(lambda kernel: kernel[quotients] @ function, kernels)[own, :, neuron].T

    def on_both_sides(function: PerElement) -> PerElement:
        function = turned(function, turns[:_TURNS], on_left, neuron % _TURNS)
        return turned(function, turns[_TURNS:], on_right, neuron // _TURNS % _TURNS)

    return means._replace(by_a=on_both_sides(means.by_a), by_b=on_both_sides(means.by_b))
