"""Comparing two networks by their activations and by the path between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from repuniv_jax._core.errors import InputError
from repuniv_jax.stats._checks import as_activations, check_as_many

Activations = Float[np.ndarray, "inputs neurons"]

_FEWEST_INPUTS = 4


def pairwise_cka(activations: Sequence[Activations]) -> Float[np.ndarray, "runs runs"]:
    """Linear centred kernel alignment (Kornblith et al. 2019) of every two networks.

    It is 1 for activations that differ by a rotation, a permutation or a scale, and NaN for a
    network whose activations are constant. The estimate is the unbiased one (Song et al. 2012), so
    unrelated layers get about 0 even if they have more neurons than there are inputs.
    """
    check_as_many("input", *activations)
    centred = [_unit(_centred(as_activations(x)), axis=None) for x in activations]
    overlap = np.zeros((len(centred), len(centred)))
    for i, j in zip(*np.triu_indices(len(centred)), strict=True):
        overlap[i, j] = overlap[j, i] = _overlap(centred[i], centred[j])
    with np.errstate(invalid="ignore"):
        return overlap / np.sqrt(np.outer(overlap.diagonal(), overlap.diagonal()))


def linear_cka(first: Any, second: Any) -> Any:
    """`pairwise_cka` of two networks, in NumPy or JAX as the arguments are."""
    x, y = (_unit(_centred(each), axis=None) for each in (first, second))
    return _overlap(x, y) / (_overlap(x, x) ** 0.5 * _overlap(y, y) ** 0.5)


def match_neurons(first: Activations, second: Activations) -> Int[np.ndarray, "neurons"]:
    """The order of `second`'s neurons that has the highest total correlation with `first`'s.

    Both are activations on the same inputs. `second` may have more neurons, but not fewer.
    """
    check_as_many("input", first, second)
    left, right = (_unit(_centred(as_activations(x)), axis=0) for x in (first, second))
    if left.shape[1] > right.shape[1] or not (np.isfinite(left).all() and np.isfinite(right).all()):
        raise InputError("match_neurons takes finite activations, with the narrower layer first.")
    return linear_sum_assignment(left.T @ right, maximize=True)[1]


def barrier(losses: Float[np.ndarray, "points"]) -> float:
    """How far losses at even points of a path rise above the line between its two ends."""
    losses = np.asarray(losses, dtype=float)
    if losses.ndim != 1 or len(losses) < 3:
        raise InputError("barrier takes the losses at three or more points along one path.")
    return float(np.max(losses - np.linspace(losses[0], losses[-1], len(losses))))


def unbiased_gram(activations: Any) -> Any:
    """The inner products of the inputs, centred so that the cosine of two is their CKA.

    Its diagonal does not count. It is in NumPy or JAX as the argument is.
    """
    x = _unit(_centred(activations), axis=None)
    count = len(x)
    if count < _FEWEST_INPUTS:
        return x @ x.T * np.nan
    gram = x @ x.T * (1 - np.eye(count, dtype=np.float32))
    means = gram.sum(axis=0, keepdims=True) / (count - 2)
    return gram - means - means.T + means.sum() / (count - 1)


def _overlap(x: Activations, y: Activations) -> Any:
    """The inner product of two such Gram matrices, without making them where they are large."""
    count = len(x)
    if count < _FEWEST_INPUTS:
        return np.nan
    if count**2 < x.shape[1] * y.shape[1]:
        whole = ((x @ x.T) * (y @ y.T)).sum()
    else:
        whole = ((x.T @ y) ** 2).sum()
    ours, theirs = (x**2).sum(axis=1), (y**2).sum(axis=1)
    on_the_diagonal = count / (count - 2) * (ours @ theirs)
    return whole - on_the_diagonal + ours.sum() * theirs.sum() / ((count - 1) * (count - 2))


def _centred(x: Activations) -> Activations:
    """Exactly 0 for a constant neuron. Its mean alone would leave rounding noise."""
    shifted = x - x[:1]
    return shifted - shifted.mean(axis=0, keepdims=True)


def _unit(x: Activations, axis: int | None) -> Activations:
    largest = abs(x).max(axis=axis, keepdims=True)
    x = x / (largest + (largest == 0))  # else the squares of a tiny network would vanish
    norm = (x**2).sum(axis=axis, keepdims=True) ** 0.5
    return x / (norm + (norm == 0))
