"""What only one-layer MLPs on a group can be compared by: loss barriers, and their circuits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float

from repuniv_jax.groups._algebra.rho_sets import Weights
from repuniv_jax.groups._analysis.alignment import align_mlps
from repuniv_jax.groups._analysis.applicability import has_barriers, has_plain_neurons, is_narrow
from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES, GROK_ACCURACY, is_circuit
from repuniv_jax.groups._analysis.outcomes import judged_accuracy
from repuniv_jax.groups._analysis.pairs import sampled_pairs
from repuniv_jax.groups._analysis.same_circuits import same_circuits
from repuniv_jax.groups._model.loss import pair_losses
from repuniv_jax.groups._model.view import neuron_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.stats import barrier, match_neurons
from repuniv_jax.study import (
    ACTIVATIONS,
    InputError,
    Params,
    RunMapper,
    interpolate,
    labelled,
)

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
    return Barriers(*_barriers(task, weights, each_run)[0].tolist())


def compare_runs(
    task: GroupSettings, params: Params, analysis: xr.Dataset, each_run: RunMapper
) -> xr.Dataset:
    """Accurate runs are paired off, since such pairs are independent of each other."""
    found, is_accurate = xr.Dataset(), judged_accuracy(analysis) >= GROK_ACCURACY
    if not (has_plain_neurons(task) and is_narrow(task)) or is_accurate.sum() < 2:
        return found
    weights = each_run("comparing runs", neuron_weights, task, params)
    if "circuit_neurons" in analysis:
        table = xr.Dataset({name: analysis[f"circuit_{name}"] for name in CIRCUIT_MEASURES})
        found = same_circuits(task, weights, is_circuit(table) & is_accurate, each_run)
    if has_barriers(task):
        rows, heights = np.flatnonzero(is_accurate)[:_MOST_RUNS], np.full((len(weights), 2), np.nan)
        heights[rows[:-1:2]] = _barriers(task, weights[rows], each_run)
        found.update(
            labelled({"barrier[neurons]": heights}, ["run"], {"neurons": Barriers._fields})
        )
    return found


def _barriers(
    task: GroupSettings, weights: Stack, each_run: RunMapper
) -> Float[np.ndarray, "pair 2"]:
    """Between runs 0 and 1 of the stack, 2 and 3, and so on."""
    firsts, seconds = weights[:-1:2], weights[1::2]
    renamings = align_mlps(task, weights, each_run).renamings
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
        return pair_losses(task, _sampled_neurons(task, between) @ between[2].T, answers).mean()

    return jax.lax.map(loss, jnp.linspace(0, 1, _POINTS_ON_PATH))
