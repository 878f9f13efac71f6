"""Comparing two networks up to the symmetries of their task.

Sending (a, b) to (ah, h^-1 b) keeps every answer, and an automorphism only renames the answers. A
network and its copy under either do the same thing, yet their neurons can look unrelated.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._algebra.automorphisms import automorphisms
from repuniv_jax.groups._analysis.applicability import require_neurons
from repuniv_jax.groups._analysis.pairs import NeuronMeans, neuron_means, sampled_pairs
from repuniv_jax.groups._model.view import network_of, view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Params, RunMapper, full_precision, ratio, take

Renaming = Int[Array, "n"]

_AUTOMORPHISMS_TRIED = 2  # beside the identity
_ANSWERS_COMPARED = 2048  # pairs of them
_BLOCKS, _PAIRS_IN_A_BLOCK = 8, 16


class Alignment(NamedTuple):
    cka: Float[Array, ""]
    renamings: Int[Array, "3 n"]  # what the second network calls the first's a, b and answer


def aligned_cka(task: GroupSettings, params_a: Params, params_b: Params) -> Float[Array, ""]:
    """The linear CKA of two networks' neurons, at its best over the task's symmetries.

    Those are `(a, b) -> (a h, h^-1 b)` for every h, together with the group's automorphisms. The
    search for the best uses samples, so it may fall a little short where the networks differ.
    Compare the result with that of two untrained networks.
    """
    require_neurons(task, "aligned_cka")
    return align(task, params_a, params_b).cka


@full_precision
def align(task: GroupSettings, first: Params, second: Params) -> Alignment:
    renamings, (a, b) = best_renamings(task, first, task, second), sampled_pairs(task)
    ours, _ = view_of(task, first).run(a, b)
    theirs, _ = view_of(task, second).run(renamings[0, a], renamings[1, b])
    return Alignment(_cka(ours, theirs), renamings)


def align_mlps(
    task: GroupSettings, weights: Float[np.ndarray, "runs 3 n neurons"], each_run: RunMapper
) -> Alignment:
    """Run 0 with run 1, 2 with 3, and so on. Whole networks and single circuits share a program."""
    tasks, networks = zip(*(network_of(task, one) for one in weights), strict=True)
    stack = jax.tree.map(lambda *x: np.stack(x), *networks)
    pairs = take(stack, slice(0, -1, 2)), take(stack, slice(1, None, 2))
    return each_run("comparing runs", align, tasks[0], *pairs)


def best_renamings(
    task: GroupSettings, first: Params, other_task: GroupSettings, second: Params
) -> Int[Array, "3 n"]:
    table, inverse = jnp.asarray(task.group.table), jnp.asarray(task.group.inverse)
    means = neuron_means(task, first), neuron_means(other_task, second)
    everyone = jnp.arange(len(table))
    wanted = _overlaps(task, first, means[0], everyone)

    def likeness_by_h(automorphism: Renaming) -> Float[Array, "h"]:
        found = _overlaps(other_task, second, means[1], automorphism)
        return jnp.take_along_axis(wanted @ found.T, table, axis=1).sum(axis=0)

    tried = _promising_automorphisms(task, *means)
    likeness = jax.lax.map(likeness_by_h, tried)
    best, h = jnp.unravel_index(likeness.argmax(), likeness.shape)
    return tried[best, jnp.stack([table[:, h], table[inverse[h]], everyone])]


def _promising_automorphisms(
    task: GroupSettings, first: NeuronMeans, second: NeuronMeans
) -> Int[Array, "tried n"]:
    """The neurons' means by answer do not depend on h, so they can choose before h is known."""
    # Else the compiler works out the large lookups below by itself, which takes it seconds.
    maps = jax.lax.optimization_barrier(jnp.asarray(automorphisms(task.group)))
    one, other = np.random.default_rng(0).integers(task.group.order, size=(2, _ANSWERS_COMPARED))
    ours, theirs = (_unit(x.by_ab @ x.by_ab.T) for x in (first, second))
    misfit = jnp.sum((theirs[maps[:, one], maps[:, other]] - ours[one, other][None]) ** 2, axis=1)
    return jnp.vstack([maps[:1], maps[jnp.argsort(misfit)[:_AUTOMORPHISMS_TRIED]]])


def _overlaps(
    task: GroupSettings, params: Params, means: NeuronMeans, automorphism: Renaming
) -> Float[Array, "h overlap"]:
    """Inner products of the centred neurons between sampled pairs, which are moved by each h.

    CKA is the cosine between two networks' inner products. Moving a network by one more h only
    reorders these rows, so one matrix product tries them all.
    """
    group, run = task.group, view_of(task, params).run
    a, b = np.random.default_rng(1).integers(group.order, size=(2, _BLOCKS * _PAIRS_IN_A_BLOCK))
    moved = automorphism[np.stack([group.table[a].T, group.table[group.inverse][:, b]], axis=1)]
    one, other = np.triu_indices(_PAIRS_IN_A_BLOCK, 1)

    def within_blocks(pairs: Int[Array, "2 pairs"]) -> Float[Array, "overlap"]:
        blocks = (run(*pairs)[0] - means.mean[None]).reshape(_BLOCKS, _PAIRS_IN_A_BLOCK, -1)
        return (blocks @ blocks.mT)[:, one, other].ravel()

    return _unit(jax.lax.map(within_blocks, moved))


def _cka(*activations: Float[Array, "pairs neurons"]) -> Float[Array, ""]:
    x, y = (_unit(each - each.mean(axis=0, keepdims=True)) for each in activations)
    return jnp.sum((x.T @ y) ** 2) / (jnp.linalg.norm(x.T @ x) * jnp.linalg.norm(y.T @ y))


def _unit(x: Array) -> Array:
    scaled = ratio(x, abs(x).max())  # else the squares of a tiny network's overlaps would vanish
    return ratio(scaled, jnp.linalg.norm(scaled))
