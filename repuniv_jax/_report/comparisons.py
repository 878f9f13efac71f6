"""Arms compared with each other."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm
from repuniv_jax._report.formats import SIGNIFICANT

_MOST_ARMS_FOR_ALL_PAIRS = 6
_COLUMNS = ["first", "second", "outcome", *stats.Comparison._fields]
# By whether the first arm, and the second, has runs that never arrived.
_BOUNDS = {(False, True): "lower", (True, False): "upper", (True, True): "neither"}


class _Contrast(NamedTuple):
    """One outcome in two arms. If they are paired, so are the values."""

    one: Arm
    other: Arm
    outcome: str
    before: np.ndarray
    after: np.ndarray
    paired: bool
    horizon: float | None  # for a time

    @property
    def names(self) -> tuple[str, str, str]:
        return self.one.name, self.other.name, self.outcome

    def compared(self) -> stats.Comparison:
        if self.before.dtype == bool:
            return stats.compare_proportions(self.before, self.after, paired=self.paired)
        if self.horizon is not None:
            return stats.compare_times(self.before, self.after, self.horizon, paired=self.paired)
        found = stats.compare_means(self.before, self.after, paired=self.paired)
        reach = np.ptp(self.one.limits(self.outcome)) if self.outcome in self.one.runs else np.inf
        return found._replace(low=np.maximum(found.low, -reach), high=np.minimum(found.high, reach))

    def bound(self) -> str:
        if self.horizon is None:
            return ""
        first, second = (not np.all(times <= self.horizon) for times in (self.before, self.after))
        return _BOUNDS.get((first, second), "")

    def detectable(self, level: float) -> float:
        return stats.detectable_difference(
            self.before, self.after, paired=self.paired, level=level, horizon=self.horizon
        )


def compare_fairly(arms: list[Arm]) -> pd.DataFrame:
    """Every outcome, with Holm's correction and each test's power.

    Mechanisms are compared only among the runs that succeeded.
    """
    contrasts: list[_Contrast] = []
    for one, other in _pairs([arm.independent for arm in arms]):
        is_mechanism = one.reporter.is_mechanism
        contrasts += [x for x in _contrasts(one, other) if not is_mechanism(x.outcome)]
        if one.successful and other.successful:
            of_successful = _contrasts(one.successful, other.successful)
            contrasts += [x for x in of_successful if is_mechanism(x.outcome)]
    contrasts = [_watched_for_longest(x) for x in contrasts]
    table = pd.DataFrame([(*x.names, *x.compared()) for x in contrasts], columns=_COLUMNS)
    # What no run differs in is not tested, and so takes no power from the rest.
    is_constant = [len({*x.before, *x.after}) == 1 for x in contrasts]
    table["p"] = np.where(is_constant, np.nan, table.p)
    level = SIGNIFICANT / max(1, table.p.count())  # Holm's strictest step
    return table.assign(
        p_holm=stats.holm(table.p),
        first_runs=[len(x.before) for x in contrasts],
        second_runs=[len(x.after) for x in contrasts],
        is_share=[x.before.dtype == bool for x in contrasts],
        bound=[x.bound() for x in contrasts],
        horizon=[x.horizon for x in contrasts],
        detectable=[x.detectable(level) for x in contrasts],
    )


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


def _contrasts(one: Arm, other: Arm) -> Iterator[_Contrast]:
    if len(one) + len(other) <= 2:
        return
    paired = set(one.seeds) == set(other.seeds) and one.seeds[0][0] is not None
    order = [other.seeds.index(seeds) for seeds in one.seeds] if paired else slice(None)
    ours, theirs = _outcomes(one, other), _outcomes(other, one)
    first_end = min(arm.column("final_step").min() for arm in (one, other))
    for name in (name for name in ours if name in theirs):
        horizon = first_end if name.endswith("_step") and ours[name].dtype != bool else None
        yield _Contrast(one, other, name, ours[name], theirs[name][order], paired, horizon)


def _watched_for_longest(contrast: _Contrast) -> _Contrast:
    """A run that has arrived need not be watched further, so only the others limit the horizon."""
    if contrast.horizon is None:
        return contrast
    arms = (contrast.one, contrast.other), (contrast.other, contrast.one)
    ends = np.concatenate([arm.column("final_step") for arm, _ in arms])
    times = np.concatenate([_outcomes(arm, other)[contrast.outcome] for arm, other in arms])
    return contrast._replace(horizon=ends[np.isnan(times)].min(initial=ends.max()))


def _outcomes(arm: Arm, other: Arm) -> dict[str, np.ndarray]:
    found = {name: np.asarray(x) for name, x in arm.reporter.outcomes(arm, other).items()}
    if arm.goal_verb and arm.has_history:
        found[GOAL_STEP] = arm.column(GOAL_STEP)
    return found
