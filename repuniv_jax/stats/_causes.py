"""What decides an outcome: the factors of a crossed design, or something measured early."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import stats

from repuniv_jax.stats._intervals import CONFIDENCE, Estimate

_DRAWS = 1999
_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)


class VarianceShares(NamedTuple):
    """The share of variance due to rows, to columns, and to their interaction."""

    rows: Estimate
    columns: Estimate
    rest: Estimate
    p_rows: float
    p_columns: float


class Prediction(NamedTuple):
    """A cross-validated AUC, the range of 95% of shuffled labels' AUCs, and a one-sided p."""

    auc: float
    chance_low: float
    chance_high: float
    p: float


def variance_shares(outcomes: Float[np.ndarray, "rows columns *features"]) -> VarianceShares | None:
    """Two-way random-effects analysis with one run per cell, pooled over any features.

    The p-values come from shuffling within columns and within rows, so they also hold for
    yes-or-no outcomes. The intervals (generalised pivotal) assume normal effects. Returns None
    if the outcome does not vary, has gaps, or has fewer than two rows or columns.
    """
    x = np.asarray(outcomes, dtype=float).reshape(*np.shape(outcomes)[:2], -1)
    rows, columns = x.shape[:2]
    x = x - x.mean(axis=(0, 1))
    if min(rows, columns) < 2 or not np.isfinite(x).all() or not np.any(np.abs(x) > 1e-12):
        return None
    by_row, by_column = x.mean(axis=1, keepdims=True), x.mean(axis=0, keepdims=True)
    parts = (columns * by_row**2, rows * by_column**2, (x - by_row - by_column) ** 2)
    squares = np.array([part.sum() for part in parts])
    freedom = np.array([rows - 1, columns - 1, (rows - 1) * (columns - 1)])

    def shares(mean_squares: np.ndarray) -> np.ndarray:
        row, column, rest = mean_squares.T
        components = np.maximum(0, [(row - rest) / columns, (column - rest) / rows, rest])
        return components / components.sum(axis=0)

    rng = np.random.default_rng(0)
    bounds = np.quantile(shares(squares / rng.chisquare(freedom, (_DRAWS, 3))), _TAILS, axis=1)
    by_row, by_column, rest = map(Estimate, shares(squares / freedom).tolist(), *bounds.tolist())
    return VarianceShares(by_row, by_column, rest, _row_p(x, rng), _row_p(x.swapaxes(0, 1), rng))


def cross_validated_auc(
    features: Float[np.ndarray, "runs features"],
    labels: Bool[np.ndarray, "runs"],
    groups: ArrayLike | None = None,
) -> Prediction | None:
    """How well ridge regression on the features ranks runs that it has not seen.

    Each group is held out in turn (by default, each run). Runs that share their features'
    cause, such as an initialisation, belong in one group; groups must be equally large.
    Returns None with fewer than three runs of either label, or fewer than three groups.
    """
    y = np.asarray(labels, dtype=bool)
    group = np.unique(np.arange(len(y)) if groups is None else groups, return_inverse=True)[1]
    x = np.asarray(features, dtype=float)
    if min(y.sum(), (~y).sum(), len(set(group))) < 3 or not np.isfinite(x).all():
        return None
    # Held-out scores are linear in the labels, so one matrix serves every shuffle.
    to_scores = np.zeros((len(y), len(y)))
    for held_out in range(group.max() + 1):
        seen = group != held_out
        z = (x - x[seen].mean(axis=0)) / np.where(x[seen].std(axis=0) > 0, x[seen].std(axis=0), 1)
        ridge = z[seen].T @ z[seen] + np.eye(x.shape[1]) * seen.sum()
        to_scores[np.ix_(~seen, seen)] = z[~seen] @ np.linalg.solve(ridge, z[seen].T)

    members = np.argsort(group, kind="stable").reshape(group.max() + 1, -1)
    orders = np.random.default_rng(0).random((_DRAWS, len(members))).argsort(axis=1)
    labelings = np.tile(y, (_DRAWS + 1, 1))
    labelings[1:, members] = y[members[orders]]
    ranks = stats.rankdata(np.round(labelings @ to_scores.T, 12), axis=1)
    aucs = ((ranks * labelings).sum(axis=1) / y.sum() - (y.sum() + 1) / 2) / (~y).sum()
    low, high = np.quantile(aucs[1:], _TAILS).tolist()
    return Prediction(float(aucs[0]), low, high, float(np.mean(aucs >= aucs[0])))


def _row_p(x: Float[np.ndarray, "rows columns features"], rng: np.random.Generator) -> float:
    orders = rng.random((_DRAWS, *x.shape[:2])).argsort(axis=1)
    sums = sum(x[orders[:, :, column], column] for column in range(x.shape[1]))
    as_large = np.sum(np.square(sums), axis=(1, 2)) >= np.sum(x.sum(axis=1) ** 2) * (1 - 1e-9)
    return float((1 + as_large.sum()) / (1 + _DRAWS))
