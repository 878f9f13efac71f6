"""Rules that the analysis, the report and our two studies share. They are not public."""

import enum
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import special

from repuniv_jax.stats._intervals import Estimate, student
from repuniv_jax.stats._pairs import jackknife_of_pairs

LEAST_OF_THE_SAME = 0.95


class Likeness(enum.StrEnum):
    SAME = "the same"
    NEARLY = "nearly the same"  # but the interval reaches lower
    FAMILIES = "in separate families"
    PARTLY = "alike, but not the same"
    ALIKE = "more alike than by chance"
    CHANCE = "not shown to be more alike than by chance"
    NO_ROOM = "the test had no room to fail"
    UNKNOWN = "too few runs to tell"


def likeness(similarity: Estimate, gains: Sequence[Estimate]) -> Likeness:
    """The verdict on a mean similarity, given how far it lies above what chance would give."""
    if np.isnan(similarity.low):
        return Likeness.UNKNOWN
    if similarity.value >= LEAST_OF_THE_SAME:
        if any(similarity.value - gain.value >= LEAST_OF_THE_SAME for gain in gains):
            return Likeness.NO_ROOM
        if similarity.low >= LEAST_OF_THE_SAME:
            return Likeness.SAME
        return Likeness.NEARLY
    if not all(gain.low > 0 for gain in gains):
        return Likeness.CHANCE
    if similarity.high < LEAST_OF_THE_SAME:
        return Likeness.PARTLY
    return Likeness.ALIKE


def on_few_inputs(similarity: Estimate, inputs: float) -> Estimate:
    """Networks that agree on n inputs may still differ on up to 3 in n of all others."""
    return similarity._replace(low=float(np.minimum(similarity.low, similarity.value - 3 / inputs)))


def over_folds(similarity: float, without_each_fold: Sequence[float]) -> Estimate:
    """With the jackknife's interval, from its values without each fold of the inputs in turn."""
    freedom = len(without_each_fold) - 1
    if freedom < 2:
        return Estimate(float(similarity), np.nan, np.nan)
    value, low, high = student(similarity, np.sqrt(freedom * np.var(without_each_fold)), freedom)
    return Estimate(float(min(value, 1)), float(max(min(low, 1), -1)), float(min(high, 1)))


class Trend(NamedTuple):
    at_lowest: float
    at_highest: float
    difference: float  # between the ends of the best straight line
    low: float
    high: float
    p: float


def trend(levels: Sequence[Sequence[Float[np.ndarray, "runs runs"]]]) -> Trend:
    """How the mean of pairs changes along evenly spaced levels, each with one matrix or several.

    The errors are the jackknife's, and are joined as in Welch's test.
    """
    places = np.linspace(-0.5, 0.5, len(levels))
    means, variances, freedoms = [], [], []
    for weight, matrices in zip(places / np.sum(places**2), levels, strict=True):
        estimates = [jackknife_of_pairs(pairs) for pairs in matrices]
        means.append(np.mean([mean for mean, _, _ in estimates]))
        variances += [(weight * error / len(matrices)) ** 2 for _, error, _ in estimates]
        freedoms += [freedom for _, _, freedom in estimates]
    difference = float(places @ means / np.sum(places**2))
    parts = np.maximum(variances, np.finfo(np.float32).eps ** 2)
    error, freedom = np.sqrt(parts.sum()), parts.sum() ** 2 / np.sum(parts**2 / freedoms)
    p = 2 * special.stdtr(freedom, -abs(difference) / error)
    return Trend(float(means[0]), float(means[-1]), *student(difference, error, freedom), float(p))


def mean_across(pairs: Float[np.ndarray, "runs other_runs"]) -> Estimate:
    """The mean similarity of two sets of runs. Both are samples, so their errors add."""
    table = pd.DataFrame(pairs)
    error = np.hypot(table.mean(axis=0).sem(), table.mean(axis=1).sem())
    runs = min(pairs.shape)
    if runs == 1:  # a lone run borrows the spread of the others
        runs = int(np.isfinite(pairs).sum())
        error = table.stack().std() * np.sqrt(1 + 1 / runs)
    mean, low, high = student(table.stack().mean(), error, runs - 1)
    return Estimate(mean, max(low, -1), min(high, 1))


def representatives(*seeds: Sequence[Hashable]) -> Int[np.ndarray, "runs"]:
    """For each run, the row of the independent run that stands for it.

    Each argument is one kind of seed, with an entry for each run. A run is independent, and stands
    for itself, unless it shares a seed with an earlier one that is. None is shared with no run.

    Example:
        >>> representatives([7, 7, 9, 9]).tolist()
        [0, 0, 2, 2]
        >>> representatives([0, 0, 1, 1], [0, 1, 0, 1]).tolist()  # crossed: the diagonal stands
        [0, 0, 0, 3]
    """
    # A seed that all runs have is a setting, and not a source of variation.
    varying = [kind for kind in seeds if len(set(kind)) > 1] or seeds
    owners: dict[tuple[int, Hashable], int] = {}
    rows = []
    for row, of_run in enumerate(zip(*varying, strict=True)):
        own = [(kind, seed) for kind, seed in enumerate(of_run) if seed is not None]
        relatives = [owners[seed] for seed in own if seed in owners]
        if not relatives:
            owners.update(dict.fromkeys(own, row))
        rows.append(min(relatives, default=row))
    return np.array(rows, int)
