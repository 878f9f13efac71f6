"""Comparing networks up to the symmetries of their task: by CKA, loss barriers and circuits.

Sending (a, b) to (ah, h^-1 b) keeps every answer, and an automorphism only renames the answers. A
network and its copy under either do the same thing, yet their neurons can look unrelated.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._algebra.automorphisms import automorphisms
from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.rho_sets import Weights, neurons_at, unit
from repuniv_jax.groups._analysis.applicability import (
    has_barriers,
    has_plain_neurons,
    is_narrow,
    require_neurons,
)
from repuniv_jax.groups._analysis.circuits import by_kind
from repuniv_jax.groups._analysis.definitions import is_circuit
from repuniv_jax.groups._analysis.older import circuit_measures
from repuniv_jax.groups._analysis.outcomes import has_succeeded
from repuniv_jax.groups._analysis.pairs import neuron_means, sampled_pairs
from repuniv_jax.groups._analysis.reading import Found, read_circuits
from repuniv_jax.groups._model.loss import pair_losses
from repuniv_jax.groups._model.view import network_of, neuron_weights, view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.stats import barrier, match_neurons
from repuniv_jax.study import (
    ACTIVATIONS,
    InputError,
    Params,
    RunMapper,
    full_precision,
    labelled,
    ratio,
    take,
)
from repuniv_jax.study._shared import along_line, linear_cka

Renaming = Int[Array, "n"]
WeightsByRun = Float[np.ndarray, "runs 3 n neurons"]

# The search for a symmetry.
_AUTOMORPHISMS_TRIED = 2  # beside the identity
_ANSWERS_COMPARED = 2048  # pairs of them
_BLOCKS = 8
_PAIRS_IN_A_BLOCK = 16

_MOST_PAIRS = 25  # of runs
_MOST_DRAWS = 4  # of a null
_POINTS_ON_THE_LINE = 9


class Landmarks(NamedTuple):
    """What the search for a symmetry needs of one network, whichever the other is."""

    params: Params
    mean: Float[Array, "neurons"]
    between_answers: Float[Array, "n n"]  # the inner products of the neurons' means by answer
    overlaps: Float[Array, "h overlap"]  # without renaming


class Alignment(NamedTuple):
    cka: Float[Array, ""]
    renamings: Int[Array, "3 n"]  # what the second network calls the first's a, b and answer


class Barriers(NamedTuple):
    """How far the loss rises between two networks.

    Attributes:
        direct: On the straight line.
        matched: After aligning them as `aligned_cka` does, and matching their neurons.
    """

    direct: float
    matched: float


def compare_successful(
    task: GroupSettings, params: Params, analysis: xr.Dataset, each_run: RunMapper
) -> xr.Dataset:
    """One-layer MLPs are paired off, since such pairs are independent of each other."""
    found = xr.Dataset()
    succeeded = has_succeeded(analysis)
    if not (has_plain_neurons(task) and is_narrow(task)) or succeeded.sum() < 2:
        return found
    weights = each_run("comparing runs", neuron_weights, task, params)
    if "circuit_neurons" in analysis:
        has_circuit = is_circuit(circuit_measures(analysis)) & succeeded
        found = _same_circuits(task, weights, has_circuit, each_run)
    if has_barriers(task):
        rows = np.flatnonzero(succeeded)[: 2 * _MOST_PAIRS]
        heights = np.full((len(weights), 2), np.nan)
        heights[rows[:-1:2]] = _barriers(task, weights[rows], each_run)
        axes = {"neurons": Barriers._fields}
        found.update(labelled({"barrier[neurons]": heights}, ["run"], axes))
    return found


def aligned_cka(task: GroupSettings, params_a: Params, params_b: Params) -> Float[Array, ""]:
    """The linear CKA of two networks' neurons, at its best over the task's symmetries.

    Those are `(a, b) -> (a h, h^-1 b)` for every h, together with the group's automorphisms. The
    search for the best uses samples, so it may fall a little short where the networks differ.
    Compare the result with that of two untrained networks.
    """
    require_neurons(task, "aligned_cka")
    return _alignment(task, params_a, params_b).cka


@full_precision
def _alignment(task: GroupSettings, first: Params, second: Params) -> Alignment:
    renamings = best_renamings(task, landmarks(task, first), task, landmarks(task, second))
    a, b = sampled_pairs(task)
    ours, _ = view_of(task, first).run(a, b)
    theirs, _ = view_of(task, second).run(renamings[0, a], renamings[1, b])
    return Alignment(linear_cka(ours, theirs), renamings)


def _align_mlps(task: GroupSettings, weights: WeightsByRun, each_run: RunMapper) -> Alignment:
    """Run 0 with run 1, 2 with 3, and so on. Whole networks and single circuits share a program."""
    tasks, networks = zip(*(network_of(task, one) for one in weights), strict=True)
    stack = jax.tree.map(lambda *x: np.stack(x), *networks)
    pairs = take(stack, slice(0, -1, 2)), take(stack, slice(1, None, 2))
    return each_run("comparing runs", _alignment, tasks[0], *pairs)


def landmarks(task: GroupSettings, network: Params | Landmarks) -> Landmarks:
    if isinstance(network, Landmarks):
        return network
    means = neuron_means(task, network)
    overlaps = _overlaps(task, network, means.mean, jnp.arange(task.group.order))
    return Landmarks(network, means.mean, _unit(means.by_ab @ means.by_ab.T), overlaps)


def best_renamings(
    task: GroupSettings, first: Landmarks, other_task: GroupSettings, second: Landmarks
) -> Int[Array, "3 n"]:
    table, inverse = jnp.asarray(task.group.table), jnp.asarray(task.group.inverse)
    everyone, promising = jnp.arange(len(table)), _promising_automorphisms(task, first, second)
    overlaps_under = functools.partial(_overlaps, other_task, second.params, second.mean)
    found = jnp.concatenate([second.overlaps[None], jax.lax.map(overlaps_under, promising)])
    products = jnp.einsum("ro,tso->trs", first.overlaps, found)
    likeness = jnp.take_along_axis(products, table[None], axis=2).sum(axis=1)
    best, h = jnp.unravel_index(likeness.argmax(), likeness.shape)
    tried = jnp.vstack([everyone, promising])
    return tried[best, jnp.stack([table[:, h], table[inverse[h]], everyone])]


def _promising_automorphisms(
    task: GroupSettings, first: Landmarks, second: Landmarks
) -> Int[Array, "tried n"]:
    """The neurons' means by answer do not depend on h, so they can choose before h is known."""
    # Else the compiler works out the large lookups below by itself, which takes it seconds.
    maps = jax.lax.optimization_barrier(jnp.asarray(automorphisms(task.group)))
    one, other = np.random.default_rng(0).integers(task.group.order, size=(2, _ANSWERS_COMPARED))
    ours, theirs = first.between_answers, second.between_answers
    misfit = jnp.sum((theirs[maps[:, one], maps[:, other]] - ours[one, other][None]) ** 2, axis=1)
    return maps[jnp.argsort(misfit)[:_AUTOMORPHISMS_TRIED]]


def _overlaps(
    task: GroupSettings, params: Params, mean: Float[Array, "neurons"], automorphism: Renaming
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
        blocks = (run(*pairs)[0] - mean[None]).reshape(_BLOCKS, _PAIRS_IN_A_BLOCK, -1)
        return (blocks @ blocks.mT)[:, one, other].ravel()

    return _unit(jax.lax.map(within_blocks, moved))


def _unit(x: Array) -> Array:
    scaled = ratio(x, abs(x).max())  # else the squares of a tiny network's overlaps would vanish
    return ratio(scaled, jnp.linalg.norm(scaled))


def interpolation_barriers(task: GroupSettings, first: Params, second: Params) -> Barriers:
    """The loss barrier on the line between two MLPs, before and after making them correspond.

    The line runs through the folded weights `W_a @ W_in`, so that the basis of the embeddings,
    which changes nothing, cannot raise a barrier.
    """
    if not has_barriers(task):
        raise InputError(
            "Interpolation barriers are defined for model=mlp only, with one layer and no biases "
            "or norm."
        )
    each_run = RunMapper()
    stack = jax.tree.map(lambda *x: np.stack(x), first, second)
    weights = each_run("", neuron_weights, task, stack)
    return Barriers(*_barriers(task, weights, each_run)[0].tolist())


def _barriers(
    task: GroupSettings, weights: WeightsByRun, each_run: RunMapper
) -> Float[np.ndarray, "pair 2"]:
    """Between runs 0 and 1 of the stack, 2 and 3, and so on."""
    firsts, seconds = weights[:-1:2], weights[1::2]
    renamings = _align_mlps(task, weights, each_run).renamings
    aligned = np.take_along_axis(seconds, np.expand_dims(renamings, -1), axis=2)
    activations = (each_run("barriers", _sampled_neurons, task, x) for x in (firsts, aligned))
    matches = np.array(list(map(match_neurons, *activations)))
    matched = np.take_along_axis(aligned, matches[:, None, None], axis=3)
    lines = [each_run("barriers", _losses_between, task, firsts, x) for x in (seconds, matched)]
    return np.apply_along_axis(barrier, -1, np.stack(lines, axis=1))


def _sampled_neurons(task: GroupSettings, weights: Weights) -> Float[Array, "pairs neurons"]:
    a, b = sampled_pairs(task)
    return ACTIVATIONS[task.activation](weights[0, a] + weights[1, b])


def _losses_between(task: GroupSettings, start: Weights, end: Weights) -> Float[Array, "point"]:
    answers = jnp.asarray(task.group.table[sampled_pairs(task)])

    def loss(weights: Weights) -> Float[Array, ""]:
        return pair_losses(task, _sampled_neurons(task, weights) @ weights[2].T, answers).mean()

    return along_line(loss, start, end, jnp.linspace(0, 1, _POINTS_ON_THE_LINE))


def _same_circuits(
    task: GroupSettings,
    weights: WeightsByRun,
    has_circuit: xr.DataArray,
    each_run: RunMapper,
) -> xr.Dataset:
    """Runs that have a kind of circuit are paired off. Both of a pair get its number and CKA."""

    @functools.cache
    def circuits_of(run: int) -> dict[tuple[str, str], list[Found]]:
        return by_kind(read_circuits(task.group, task.activation, weights[run]))

    pair, cka, null = np.full((3, *has_circuit.shape), np.nan, np.float32)
    for irrep, subgroup in np.argwhere(has_circuit.sum("run").values > 1):
        kind = has_circuit.irrep.values[irrep], has_circuit.subgroup.values[subgroup]
        if task.group.irrep(kind[0]).dimension == 1:  # it has no x in which to differ
            continue
        having = np.flatnonzero(has_circuit.values[:, irrep, subgroup])
        runs = having[: 2 * min(_MOST_PAIRS, len(having) // 2)]
        largest = [max(circuits_of(run)[kind], key=lambda x: x.neurons.size.sum()) for run in runs]
        compared = _compare_circuits(task, weights[runs], largest, each_run)
        pair[runs, irrep, subgroup] = np.arange(len(runs)) // 2
        cka[runs, irrep, subgroup], null[runs, irrep, subgroup] = np.repeat(compared, 2, axis=1)
    found = {"circuit_pair": pair, "circuit_cka": cka, "null_circuit_cka": null}
    return xr.Dataset({name: has_circuit.copy(data=values) for name, values in found.items()})


def _compare_circuits(
    task: GroupSettings,
    weights: WeightsByRun,
    circuits: list[Found],
    each_run: RunMapper,
) -> tuple[Float[np.ndarray, "pair"], Float[np.ndarray, "pair"]]:
    """The aligned CKA of each run's circuit with its partner's, and the same with a random x."""
    rng = np.random.default_rng(0)
    real = [_alone(*run) for run in zip(weights, circuits, strict=True)]

    def cka_of(networks: list[Weights]) -> Float[np.ndarray, "pair"]:
        return np.asarray(_align_mlps(task, np.stack(networks), each_run).cka)

    # One draw's CKA varies so much that, with few pairs, even equal circuits may not beat it.
    nulls = [
        cka_of([_with_random_x(task, *run, rng) for run in zip(real, circuits, strict=True)])
        for _ in range(min(_MOST_DRAWS, 2 * _MOST_PAIRS // len(real)))
    ]
    return cka_of(real), np.mean(nulls, axis=0)


def _alone(weights: Weights, found: Found) -> Weights:
    return weights * np.isin(np.arange(weights.shape[-1]), found.neurons.number)


def _with_random_x(
    task: GroupSettings, weights: Weights, found: Found, rng: np.random.Generator
) -> Weights:
    """The same neurons, in the same cells and at the same sizes."""
    circuit, neurons, _ = found
    rho, x = irrep_matrices(task.group, circuit.irrep), unit(rng.normal(size=len(circuit.x)))
    scales = neurons.input_scale * np.sign(neurons.x @ circuit.x)
    turned = weights.copy()
    turned[:2, :, neurons.number] = scales * neurons_at(rho, neurons.p, x, neurons.q)[:2]
    return turned
