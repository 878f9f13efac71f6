"""Rules that the analysis, the report and our two studies share. They are not public."""

import enum
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from repuniv_jax.stats._intervals import Estimate, student

LEAST_OF_THE_SAME = 0.95


class Likeness(enum.StrEnum):
    SAME = "the same"
    PARTLY = "alike, but not the same"
    ALIKE = "more alike than by chance"
    CHANCE = "not shown to be more alike than by chance"
    UNKNOWN = "too few runs to tell"


def likeness(similarity: Estimate, gains: Sequence[Estimate]) -> Likeness:
    """The verdict on a mean similarity, given how far it lies above each of its nulls."""
    if any(np.isnan(estimate.low) for estimate in (similarity, *gains)):
        return Likeness.UNKNOWN
    if any(gain.low <= 0 for gain in gains):
        return Likeness.CHANCE
    if similarity.low >= LEAST_OF_THE_SAME:
        return Likeness.SAME
    if similarity.high < LEAST_OF_THE_SAME:
        return Likeness.PARTLY
    return Likeness.ALIKE


def mean_across(pairs: Float[np.ndarray, "runs other_runs"]) -> Estimate:
    """The mean similarity of two sets of runs. Both are samples, so their errors add."""
    table = pd.DataFrame(pairs)
    error = np.hypot(table.mean(axis=0).sem(), table.mean(axis=1).sem())
    mean, low, high = student(table.stack().mean(), error, min(pairs.shape) - 1)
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
