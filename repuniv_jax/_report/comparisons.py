"""Arms compared with each other."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm

_MOST_ARMS_FOR_ALL_PAIRS = 6


def compare_arms(arms: list[Arm]) -> pd.DataFrame:
    """The comparisons of `_pairs`, with Holm's correction over them all."""
    rows = [
        (one.name, other.name, outcome, *comparison)
        for one, other in _pairs(arms)
        if len(one) + len(other) > 2
        for outcome, comparison in _comparisons(one, other)
    ]
    table = pd.DataFrame(rows, columns=["first", "second", "outcome", *stats.Comparison._fields])
    return table.assign(p_holm=stats.holm(table.p))


def _pairs(arms: list[Arm]) -> Iterator[tuple[Arm, Arm]]:
    """Every two arms of a study. Of many, each against the first on the same problem."""
    if len(arms) <= _MOST_ARMS_FOR_ALL_PAIRS:
        yield from ((x, y) for x, y in itertools.combinations(arms, 2) if x.study == y.study)
        return
    firsts: dict[tuple, Arm] = {}
    for arm in arms:
        problem = [arm.settings[name] for name in arm.naming[:1]]
        first = firsts.setdefault((arm.study, *problem), arm)
        if first is not arm:
            yield first, arm


def _comparisons(one: Arm, other: Arm) -> Iterator[tuple[str, stats.Comparison]]:
    paired = set(one.seeds) == set(other.seeds) and one.seeds[0][0] is not None
    order = [other.seeds.index(seeds) for seeds in one.seeds] if paired else slice(None)
    ours, theirs = _outcomes(one, other), _outcomes(other, one)
    horizon = min(arm.column("final_step").min() for arm in (one, other))
    for name in (name for name in ours if name in theirs):
        before, after = ours[name], theirs[name][order]
        if before.dtype == bool:
            yield name, stats.compare_proportions(before, after, paired=paired)
        elif name.endswith("_step"):
            yield name, stats.compare_times(before, after, horizon, paired=paired)
        else:
            yield name, stats.compare_means(before, after, paired=paired)


def _outcomes(arm: Arm, other: Arm) -> dict[str, np.ndarray]:
    found = {name: np.asarray(x) for name, x in arm.reporter.outcomes(arm, other).items()}
    if arm.goal_verb and arm.has_history:
        found[GOAL_STEP] = arm.column(GOAL_STEP)
    return found
