"""What decides an outcome: the factors of a crossed design, or something measured early."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from repuniv_jax._core.errors import InputError
from repuniv_jax.stats._checks import as_yes_or_no, check_as_many
from repuniv_jax.stats._intervals import CONFIDENCE, Estimate

_DRAWS = 1999
_SPLITS = 40
_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)


class VarianceShares(NamedTuple):
    """The share of variance due to rows, to columns, and to their interaction.

    Attributes:
        rows: The rows' share.
        columns: The columns' share.
        rest: The interaction's share.
        p_rows: The p-value of the rows' effect.
        p_columns: That of the columns' effect.
    """

    rows: Estimate
    columns: Estimate
    rest: Estimate
    p_rows: float
    p_columns: float


class Prediction(NamedTuple):
    """A cross-validated AUC, the range of 95% of shuffled labels' AUCs, and a one-sided p.

    Attributes:
        auc: The chance of ranking a run with the outcome above one without.
        chance_low: The lower end of that range.
        chance_high: Its upper end.
        p: The share of shuffles that do as well.
    """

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
    of_rows, of_columns, rest = map(Estimate, shares(squares / freedom).tolist(), *bounds.tolist())
    return VarianceShares(of_rows, of_columns, rest, _row_p(x, rng), _row_p(x.swapaxes(0, 1), rng))


def cross_validated_auc(
    features: Float[np.ndarray, "runs features"],
    labels: Bool[np.ndarray, "runs"],
    groups: ArrayLike | None = None,
) -> Prediction | None:
    """How well ridge regression on the features ranks runs that it has not seen.

    A fifth of the groups (by default, of the runs) is held out, 40 times over, and only runs
    held out together are compared: pooling scores across folds would bias the AUC downwards.
    Runs that share their features' cause, such as an initialisation, belong in one group, and
    groups must be equally large. Returns None with fewer than three runs of either label, or
    fewer than four groups.
    """
    check_as_many("run", features, labels)
    x, y = np.asarray(features, dtype=float).reshape(len(features), -1), as_yes_or_no(labels)
    group = np.unique(np.arange(len(y)) if groups is None else groups, return_inverse=True)[1]
    n_groups = len(set(group))
    if min(y.sum(), (~y).sum()) < 3 or n_groups < 4 or not np.isfinite(x).all():
        return None
    if np.ptp(np.bincount(group)):
        raise InputError("The groups must be equally large. Leave out runs until they are.")
    rng = np.random.default_rng(0)
    members = np.argsort(group, kind="stable").reshape(n_groups, -1)
    labelings = np.tile(y, (_DRAWS + 1, 1))  # the true labels, then shuffles of whole groups
    labelings[1:, members] = y[members[rng.random((_DRAWS, n_groups)).argsort(axis=1)]]

    in_order, pairs = np.zeros((2, len(labelings)))
    for _ in range(_SPLITS):
        held = np.isin(group, rng.choice(n_groups, max(2, n_groups // 5), replace=False))
        ranks = scipy.stats.rankdata(_ridge_scores(x[~held], labelings[:, ~held], x[held]), axis=1)
        positives = labelings[:, held].sum(axis=1)
        in_order += (ranks * labelings[:, held]).sum(axis=1) - positives * (positives + 1) / 2
        pairs += positives * (held.sum() - positives)
    aucs = np.where(pairs > 0, in_order / np.maximum(pairs, 1), 0.5)
    low, high = np.quantile(aucs[1:], _TAILS).tolist()
    return Prediction(float(aucs[0]), low, high, float(np.mean(aucs >= aucs[0])))


def _ridge_scores(
    seen: Float[np.ndarray, "seen features"],
    labelings: Bool[np.ndarray, "labelings seen"],
    unseen: Float[np.ndarray, "unseen features"],
) -> Float[np.ndarray, "labelings unseen"]:
    """Scores are linear in the labels, so one solve serves every labelling."""
    centre, scale = seen.mean(axis=0), np.where(seen.std(axis=0) > 0, seen.std(axis=0), 1)
    z = (seen - centre) / scale
    to_weights = np.linalg.solve(z.T @ z + len(z) * np.eye(z.shape[1]), z.T)
    return np.round(labelings @ to_weights.T @ ((unseen - centre) / scale).T, 12)


def _row_p(x: Float[np.ndarray, "rows columns features"], rng: np.random.Generator) -> float:
    orders = rng.random((_DRAWS, *x.shape[:2])).argsort(axis=1)
    sums = sum(x[orders[:, :, column], column] for column in range(x.shape[1]))
    as_large = np.sum(np.square(sums), axis=(1, 2)) >= np.sum(x.sum(axis=1) ** 2) * (1 - 1e-9)
    return float((1 + as_large.sum()) / (1 + _DRAWS))
