"""Are two runs the same solution? Every comparison is made up to the task's symmetries."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._algebra.rho_sets import Weights
from repuniv_jax.groups._analysis.alignment import Alignment, align
from repuniv_jax.groups._analysis.applicability import has_barriers, has_plain_neurons
from repuniv_jax.groups._analysis.definitions import MOST_RUNS_ALL_WITH_ALL
from repuniv_jax.groups._analysis.pairs import sampled_pairs
from repuniv_jax.groups._model.view import network_of, neuron_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.stats import barrier, match_neurons
from repuniv_jax.study import (
    ACTIVATIONS,
    InputError,
    Params,
    RunMapper,
    cross_entropy,
    interpolate,
    labelled,
    take,
)

Pairs = list[tuple[int, int]]
Stack = Float[np.ndarray, "runs 3 n neurons"]

_MOST_RUNS = 50
_POINTS_ON_PATH = 9


class Barriers(NamedTuple):
    """How far the loss rises between two networks.

    Attributes:
        direct: On the straight line.
        matched: After aligning them as `aligned_cka` does, and matching their neurons.
    """

    direct: float
    matched: float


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
    stack, each_run = jax.tree.map(lambda *x: np.stack(x), first, second), RunMapper()
    weights = each_run("", neuron_weights, task, stack)
    renamings = align_mlps(task, weights, [(0, 1)], each_run).renamings
    return Barriers(*_barriers(task, weights, renamings, each_run)[0].tolist())


def compare_runs(
    task: GroupSettings,
    stacks: dict[str, Params],
    names: np.ndarray,
    order: Int[np.ndarray, "runs"],
    each_run: RunMapper,
) -> xr.Dataset:
    """Of the runs in `order`, the first with the second, the third with the fourth, and so on.

    Those pairs are independent. The first few runs' CKA is also taken all with all, for a figure.
    `stacks` are by the prefix of their variables' names.
    """
    order, found = order[:_MOST_RUNS], {}
    disjoint = disjoint_pairs(len(order))
    among_first = itertools.combinations(range(min(len(order), MOST_RUNS_ALL_WITH_ALL)), 2)
    pairs = list(dict.fromkeys([*disjoint, *among_first]))
    for prefix, whole in stacks.items():
        stack, (one, other) = take(whole, order), np.transpose(pairs)
        if has_plain_neurons(task):
            weights = each_run("comparing runs", neuron_weights, task, stack)
            aligned = align_mlps(task, weights, pairs, each_run)
        else:
            aligned = _align_pairs(task, stack, pairs, each_run)
        cka = found[f"{prefix}cka[other_run]"] = np.full((len(names), len(order)), np.nan)
        cka[order, np.arange(len(order))] = 1
        cka[order[one], other] = cka[order[other], one] = aligned.cka
        if has_barriers(task):
            heights = found[f"{prefix}barrier[neurons]"] = np.full((len(names), 2), np.nan)
            renamings = aligned.renamings[: len(disjoint)]
            heights[order[one[: len(disjoint)]]] = _barriers(task, weights, renamings, each_run)
    return labelled(found, ["run"], {"other_run": names[order], "neurons": ("direct", "matched")})


def disjoint_pairs(runs: int) -> Pairs:
    return [(second - 1, second) for second in range(1, runs, 2)]


def align_mlps(task: GroupSettings, weights: Stack, pairs: Pairs, each_run: RunMapper) -> Alignment:
    """In their plainest form, whole networks and single circuits share one compiled program."""
    tasks, networks = zip(*(network_of(task, one) for one in weights), strict=True)
    return _align_pairs(tasks[0], jax.tree.map(lambda *x: np.stack(x), *networks), pairs, each_run)


def _align_pairs(
    task: GroupSettings, stack: Params, pairs: Pairs, each_run: RunMapper
) -> Alignment:
    # Not all pairs at once, since each takes a copy of both its networks.
    parts = [pairs[at : at + _MOST_RUNS // 2] for at in range(0, len(pairs), _MOST_RUNS // 2)]
    found = [
        each_run("comparing runs", align, task, *(take(stack, x) for x in np.transpose(part)))
        for part in parts
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)


def _barriers(
    task: GroupSettings, weights: Stack, renamings: Int[Array, "pair 3 n"], each_run: RunMapper
) -> Float[np.ndarray, "pair 2"]:
    """Between runs 0 and 1 of the stack, 2 and 3, and so on."""
    firsts, seconds = weights[:-1:2], weights[1::2]
    aligned = np.take_along_axis(seconds, np.expand_dims(renamings, -1), axis=2)
    activations = (each_run("barriers", _sampled_neurons, task, x) for x in (firsts, aligned))
    matches = np.array(list(map(match_neurons, *activations)))
    matched = np.take_along_axis(aligned, matches[:, None, None], axis=3)
    lines = [each_run("barriers", _losses_on_line, task, firsts, x) for x in (seconds, matched)]
    return np.apply_along_axis(barrier, -1, np.stack(lines, axis=1))


def _sampled_neurons(task: GroupSettings, weights: Weights) -> Float[Array, "pairs neurons"]:
    a, b = sampled_pairs(task)
    return ACTIVATIONS[task.activation](weights[0, a] + weights[1, b])


def _losses_on_line(task: GroupSettings, start: Weights, end: Weights) -> Float[Array, "point"]:
    answers = jnp.asarray(task.group.table[sampled_pairs(task)])

    def loss(fraction: Float[Array, ""]) -> Float[Array, ""]:
        between = interpolate(start, end, fraction)
        return cross_entropy(_sampled_neurons(task, between) @ between[2].T, answers).mean()

    return jax.lax.map(loss, jnp.linspace(0, 1, _POINTS_ON_PATH))
