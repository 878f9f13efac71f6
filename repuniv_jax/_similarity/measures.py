"""How alike networks are, from their outputs and activations. In each measure, 1 is the same."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import linear_sum_assignment

from repuniv_jax._core.numerics import ratio

Matrix = Float[np.ndarray, "runs runs"]

_FEWEST_MISTAKES = 5


def concordance(outputs: Float[np.ndarray, "runs rows classes"]) -> Matrix:
    """Lin's concordance, `2 cov(p, q) / (var p + var q + |mean p - mean q|^2)`.

    Unlike a share of equal answers it is 0 for unrelated networks, however few the classes are.
    It overwrites `outputs`, which may be large.
    """
    first = outputs[:, :1].copy()
    outputs -= first  # so that a constant output is exactly 0, and not rounding noise
    offsets = outputs.mean(axis=1, keepdims=True)
    outputs -= offsets
    means, flat = (first + offsets)[:, 0].astype(float), outputs.reshape(len(outputs), -1)
    covariance, overlap = flat @ flat.T / outputs.shape[1], means @ means.T
    squares = covariance.diagonal() + overlap.diagonal()
    return 2 * covariance / (np.add.outer(squares, squares) - 2 * overlap)


def kappa(mistakes: Bool[np.ndarray, "runs rows"]) -> Matrix:
    """Cohen's kappa: 0 if mistakes fall independently. NaN for a run that makes hardly any."""
    wrong = mistakes.astype(np.float32)
    rate = np.where(wrong.sum(axis=1) >= _FEWEST_MISTAKES, wrong.mean(axis=1), np.nan)
    both, by_chance = wrong @ wrong.T / wrong.shape[1], np.outer(rate, rate)
    return 2 * (both - by_chance) / (np.add.outer(rate, rate) - 2 * by_chance)


def overlap(shares: Float[np.ndarray, "runs columns"]) -> Matrix:
    """How much of two sets of shares is common to both."""
    return np.array([np.minimum(own, shares).sum(axis=1) for own in shares])


class Units(NamedTuple):
    """A layer, made ready to be compared with many others."""

    halves: Float[np.ndarray, "2 rows units"]  # each unit centred, and of length 1
    lengths: Float[np.ndarray, "2 units"]
    self_overlap: float

    @classmethod
    def of(cls, layer: Float[np.ndarray, "rows units"]) -> "Units":
        halves = layer[: len(layer) // 2 * 2].reshape(2, -1, layer.shape[1])
        halves = halves - halves[:, :1]
        halves = ratio(halves - halves.mean(axis=1, keepdims=True), np.abs(halves).max())
        lengths = np.linalg.norm(halves, axis=1)
        together = halves.reshape(-1, layer.shape[1])
        size = float(np.linalg.norm(together.T @ together))
        return cls(ratio(halves, lengths[:, None]), lengths, size)

    def rotated(self, random: np.random.Generator) -> "Units":
        """The same geometry, in which single units mean nothing."""
        count = self.lengths.shape[1]
        rotation = np.linalg.qr(random.normal(size=(count, count)))[0].astype(np.float32)
        return Units.of((self.halves * self.lengths[:, None]).reshape(-1, count) @ rotation)

    @property
    def weights(self) -> Float[np.ndarray, "units"]:
        """Each unit's share of the variance. One that is constant in either half has none."""
        variance = self.lengths.prod(axis=0)
        return variance / variance.sum()


def match_and_cka(first: Units, second: Units) -> tuple[float, float]:
    """How well two layers' units match one to one, and the linear CKA of the layers.

    Units are paired on one half of the inputs, and correlated on the other. The match is the mean
    of those correlations, weighted by variance. A unit may match the negative of another.
    """
    weights = np.add.outer(first.weights, second.weights) / 2
    if first.halves.shape[1] != second.halves.shape[1] or not np.isfinite(weights).all():
        return np.nan, np.nan
    to_pair, to_score = correlations = first.halves.mT @ second.halves
    pairs = linear_sum_assignment(weights * np.abs(to_pair), maximize=True)
    match = np.sum(weights[pairs] * np.sign(to_pair[pairs]) * to_score[pairs])
    products = (correlations * first.lengths[:, :, None] * second.lengths[:, None]).sum(axis=0)
    return match, np.sum(products**2) / (first.self_overlap * second.self_overlap)
