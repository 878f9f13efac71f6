"""Comparing two networks by their activations and by the path between them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

Activations = Float[np.ndarray, "inputs neurons"]


def pairwise_cka(activations: Sequence[Activations]) -> Float[np.ndarray, "runs runs"]:
    """Linear centred kernel alignment (Kornblith et al. 2019) of every two networks.

    It is 1 for activations that differ by a rotation, a permutation or a scale, and NaN for a
    network whose activations are constant.

    Args:
        activations: Each network's, on the same inputs.

    Returns:
        A symmetric matrix.
    """
    centred = [_unit(x - x.mean(axis=0), axis=None) for x in activations]
    overlap = np.zeros((len(centred), len(centred)))
    for i, j in zip(*np.triu_indices(len(centred)), strict=True):
        overlap[i, j] = overlap[j, i] = np.square(centred[i].T @ centred[j], dtype=float).sum()
    with np.errstate(invalid="ignore"):
        return overlap / np.sqrt(np.outer(overlap.diagonal(), overlap.diagonal()))


def match_neurons(first: Activations, second: Activations) -> Int[np.ndarray, "neurons"]:
    """The order of `second`'s neurons that has the highest total correlation with `first`'s.

    Args:
        first: One network's activations.
        second: Another's, on the same inputs.

    Returns:
        For each neuron of `first`, the index of its match.
    """
    left, right = (_unit(x - x.mean(axis=0), axis=0) for x in (first, second))
    return linear_sum_assignment(left.T @ right, maximize=True)[1]


def barrier(losses: Float[np.ndarray, "points"]) -> float:
    """How far losses at even points of a path rise above the line between its two ends.

    Args:
        losses: The losses along the path.

    Returns:
        The height, which is at least 0.
    """
    return float(np.max(losses - np.linspace(losses[0], losses[-1], len(losses))))


def _unit(x: Activations, axis: int | None) -> Activations:
    norm = np.linalg.norm(x, axis=axis, keepdims=True)
    return x / np.where(norm > 0, norm, 1)
