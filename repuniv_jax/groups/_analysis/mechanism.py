"""One verdict on what a network does, from tests that a lookup table fails."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._algebra import fourier
from repuniv_jax.groups._analysis.applicability import has_plain_neurons
from repuniv_jax.groups._analysis.circuits import rebuild
from repuniv_jax.groups._analysis.definitions import (
    GROK_ACCURACY,
    IRREPS,
    LEAST_REBUILT_R2,
    REBUILT,
    UNEXPLAINED,
    is_beyond,
)
from repuniv_jax.groups._analysis.pairs import NeuronMeans, evaluate, neuron_means, sampled_pairs
from repuniv_jax.groups._model.view import view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Params, compute, ratio, sum_over_blocks

_FEW = 2 / 3  # the most that "a few irreps" may span, of all functions on the group
_LEAST_OF_ITS_DUE = 0.1
_ELEMENTS_SHUFFLED = 100


class InIrreps(NamedTuple):
    """How far a network keeps to a few irreps, beside what chance gives.

    Attributes:
        logits_in_irreps: The share of the centred logits in their few strongest irreps.
        null_logits_in_irreps: Those irreps' share of a lookup table's logits.
        neurons_in_irreps: Of what in a neuron depends on the answer alone, the share in that
            neuron's strongest irrep. It is a mean over neurons, by their effect on the logits.
        null_neurons_in_irreps: The same, with the elements of each input shuffled.
    """

    logits_in_irreps: float
    null_logits_in_irreps: float
    neurons_in_irreps: float
    null_neurons_in_irreps: float


class Verdict(NamedTuple):
    """What a network does, and the evidence.

    Attributes:
        mechanism: `rebuilt`, `irreps` or `unexplained`. It is empty for a network that is not
            accurate, or whose neurons are unknown.
        rebuilt_r2: As from `rebuild`, or NaN if that cannot read the network.
        in_irreps: How far it keeps to a few irreps.
    """

    mechanism: str
    rebuilt_r2: float
    in_irreps: InIrreps


def mechanism(task: GroupSettings, params: Params) -> Verdict:
    """Judge one network as a sweep does, but by its accuracy on all pairs. It is not for `vmap`."""
    accuracy, shares = compute(_accuracy_and_shares, task, params)
    shares = InIrreps(*map(float, shares))
    r2 = np.nan
    if has_plain_neurons(task):
        r2 = rebuild(task, params).r2
    return Verdict(judge(accuracy >= GROK_ACCURACY, r2, shares), r2, shares)


def judge(is_accurate: bool, rebuilt_r2: float, shares: InIrreps) -> str:
    if not is_accurate or np.isnan(shares.neurons_in_irreps):
        return ""
    if rebuilt_r2 >= LEAST_REBUILT_R2:
        return REBUILT
    are_logits_pure = is_beyond(shares.logits_in_irreps, shares.null_logits_in_irreps)
    are_neurons_pure = is_beyond(shares.neurons_in_irreps, shares.null_neurons_in_irreps)
    if are_neurons_pure and (are_logits_pure or shares.null_logits_in_irreps == 1):
        return IRREPS
    return UNEXPLAINED


def in_irreps(task: GroupSettings, params: Params, means: NeuronMeans) -> InIrreps:
    of_logits = jnp.array(_of_logits(task, params))
    *of_neurons, spanned = _of_neurons(task, params, means)
    # Where pure neurons cover most irreps, "a few irreps" is a test with no room.
    has_no_room = is_beyond(*of_neurons) & ~is_beyond(*of_logits) & (spanned > _FEW)
    shares: tuple[Any, ...] = *jnp.where(has_no_room, 1, of_logits), *of_neurons
    return InIrreps(*shares)


def _of_logits(task: GroupSettings, params: Params) -> tuple[Array, Array]:
    """The few are those that hold the most beyond their due."""
    group = task.group
    _, logits = view_of(task, params).run(*sampled_pairs(task))
    energy = fourier.energy(group, (logits - logits.mean(-1, keepdims=True)).T).sum(axis=1)[1:]
    shares = ratio(energy, energy.sum())
    due = fourier.ranks(group)[1:] / (group.order - 1)
    strongest_first = jnp.argsort(-shares / due)
    held, spanned = (jnp.cumsum(x[strongest_first]) for x in (shares, due))
    last = jnp.argmax(jnp.where(spanned <= _FEW, held - spanned, -1))  # one irrep is always few
    return held[last], spanned[last]


def _of_neurons(task: GroupSettings, params: Params, means: NeuronMeans) -> tuple[Array, ...]:
    """Their share, its null, and how much of all functions their own irreps span."""
    group = task.group
    run, readout, _ = view_of(task, params)
    effect = jnp.nan_to_num(readout.var(axis=0), nan=1)  # 1 where it is unknown

    def in_own_irrep(by_answer: Float[Array, "n neurons"]) -> Float[Array, ""]:
        energy = fourier.energy(group, by_answer)
        return ratio(energy.max(axis=0) @ effect, energy.sum(axis=0) @ effect)

    def when_shuffled(shuffles: Int[Array, "2 n"]) -> Float[Array, ""]:
        def row(pairs: tuple[Array, Array]) -> Float[Array, "n neurons"]:
            a, b = pairs
            return run(jnp.full_like(b, a), b)[0] - means.mean[None]

        by_product = shuffles[1, group.table[group.inverse]]
        return in_own_irrep(sum_over_blocks(row, (shuffles[0], by_product)))

    # A small group has few orders of its elements, and one of them could be a lucky one.
    repeats = math.ceil(_ELEMENTS_SHUFFLED / group.order)
    unshuffled = np.tile(np.arange(group.order), (repeats, 2, 1))
    shuffles = np.random.default_rng(0).permuted(unshuffled, axis=-1)
    energy = fourier.energy(group, means.by_ab)[1:]
    held = jnp.where(energy == energy.max(axis=0), energy, 0) @ effect
    due = fourier.ranks(group)[1:] / (group.order - 1)
    spanned = (ratio(held, held.sum()) > _LEAST_OF_ITS_DUE * due) @ due
    return in_own_irrep(means.by_ab), jax.lax.map(when_shuffled, shuffles).mean(), spanned


def _accuracy_and_shares(task: GroupSettings, params: Params) -> tuple[Array, InIrreps]:
    all_pairs = {"train_mask": jnp.ones(task.group.table.shape, bool)}
    accuracy = evaluate(task, params, all_pairs)["train_acc"]
    return accuracy, in_irreps(task, params, neuron_means(task, params))
