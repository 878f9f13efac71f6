"""Whether runs are the same, on any task: the statistics."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax._report.arms import Arm
from repuniv_jax._saved import SIMILARITIES
from repuniv_jax.stats._shared import LEAST_OF_THE_SAME, Likeness, likeness, mean_across

QUESTIONS = ("function", "inputs", "parts")
_MOST_ARMS_COMPARED = 6
_MOST_OF_THE_WAY, _LEAST_RISE = 0.9, 0.1


class Measured(NamedTuple):
    mean: stats.Estimate
    nulls: dict[str, stats.Estimate]
    verdict: Likeness


class Family(NamedTuple):
    runs: list[str]
    share: stats.Estimate
    reliance: list[float]  # the mean share of each column of the input


@dataclass(frozen=True)
class Split:
    """The families that the runs fall into."""

    families: list[Family]
    loners: list[str]
    within: dict[str, float]  # the mean similarity, by question
    between: dict[str, float]
    p: float


@dataclass(frozen=True)
class Similarity:
    """Of an arm's runs that reached the goal and share no seed."""

    runs: int
    units: str  # what its parts are, in words
    measures: dict[str, Measured]
    split: Split | None
    agree_from: dict[str, int]  # the step from which they are about as alike as at the end


def compared_runs(arm: Arm) -> Arm | None:
    """The runs on which findings of similarity rest, if there are at least two."""
    if "other_run" not in arm.results.analysis.coords or not arm.successful:
        return None
    runs = arm.successful.runs
    is_compared = runs.run.isin(arm.results.analysis.other_run.values) & ~runs.diverged
    if is_compared.sum() < 2:
        return None
    chosen = arm.successful.where(is_compared.to_numpy()).independent
    return chosen if len(chosen) > 1 else None


def matrix(arm: Arm, kind: str, prefix: str = "", other: Arm | None = None) -> np.ndarray | None:
    """By run and other run, as a mean over the layers. None if no pair has a value."""
    if (values := arm.results.analysis.get(prefix + SIMILARITIES[kind])) is None:
        return None
    values = values.reindex(run=list(arm.runs.run), other_run=list((other or arm).runs.run))
    values = values.mean("hook") if "hook" in values.dims else values
    return values.values if values.where(values.run != values.other_run).notnull().any() else None


def similarity_of(arm: Arm) -> Similarity | None:
    if (runs := compared_runs(arm)) is None or matrix(runs, "function") is None:
        return None
    measures = {kind: found for kind in SIMILARITIES if (found := measured(runs, kind))}
    agree_from = {k: step for k in QUESTIONS if (step := _agree_from(runs, k)) is not None}
    layers = (
        runs.analysis.same_parts.dropna("hook", how="all").hook.values
        if "parts" in measures
        else []
    )
    kinds = {"heads" if name.endswith("pattern") else "neurons" for name in layers}
    return Similarity(
        len(runs), " and ".join(sorted(kinds, reverse=True)), measures, _split(runs), agree_from
    )


def measured(arm: Arm, kind: str) -> Measured | None:
    if (own := matrix(arm, kind)) is None:
        return None
    mean = stats.mean_of_pairs(own)
    if kind == "mistakes":  # it is 0 by chance, whatever the rates of mistakes are
        return Measured(mean, {}, likeness(mean, [mean]))
    nulls = {name: matrix(arm, kind, f"{name}_") for name in ("rotated", "untrained")}
    known = {name: null for name, null in nulls.items() if null is not None}
    gains = [stats.mean_of_pairs(own - null, most=None) for null in known.values()]
    means = {name: stats.mean_of_pairs(null) for name, null in known.items()}
    return Measured(mean, means, likeness(mean, gains or [mean]))


def _split(arm: Arm) -> Split | None:
    matrices = {k: x for k in QUESTIONS if (x := matrix(arm, k)) is not None}
    candidates = [stats.families(x) for x in matrices.values() if np.isfinite(x).all()]
    if not (clear := [x for x in candidates if x is not None]):
        return None
    labels, p = min(clear, key=lambda x: x.p)
    names, reliance = arm.runs.run.to_numpy(), arm.analysis.reliance.dropna("column", how="all")
    families = [
        Family(list(names[own]), arm.share(own.sum()), reliance[own].mean("run").values.tolist())
        for own in (labels == family for family in range(labels.max() + 1))
    ]
    are_placed = np.triu(np.outer(labels >= 0, labels >= 0), 1)
    are_kin = np.equal.outer(labels, labels)
    within, between = (
        {kind: float(np.nanmean(x[are_placed & which])) for kind, x in matrices.items()}
        for which in (are_kin, ~are_kin)
    )
    return Split(families, list(names[labels < 0]), within, between, p)


def over_time(arm: Arm, kind: str) -> pd.DataFrame | None:
    """By step and run, the mean similarity to the other runs that were followed."""
    if (values := arm.analysis.get(f"progress_{SIMILARITIES[kind]}")) is None:
        return None
    return pd.DataFrame(values.to_pandas()).dropna(how="all").T.dropna(how="all")


def _agree_from(arm: Arm, kind: str) -> int | None:
    if (curves := over_time(arm, kind)) is None:
        return None
    means = curves.mean(axis=1)
    if (rise := means.iloc[-1] - means.iloc[0]) < _LEAST_RISE:
        return None
    is_short = means < means.iloc[0] + _MOST_OF_THE_WAY * rise
    return int(means.index[np.flatnonzero(is_short)[-1] + 1])


def between_arms(arms: Sequence[Arm]) -> pd.DataFrame:
    """For every two arms and each question, how alike a run of one is to a run of the other."""
    rows = []
    compared = (
        [x for x in map(compared_runs, arms) if x] if len(arms) <= _MOST_ARMS_COMPARED else []
    )
    for one, other in itertools.combinations(compared, 2):
        for kind in QUESTIONS if one.results is other.results else ():
            if (across := matrix(one, kind, other=other)) is None:
                continue
            # Runs from one seed start alike, which says nothing about their arms.
            are_twins = [[x == y and x[0] is not None for y in other.seeds] for x in one.seeds]
            mean = mean_across(np.where(are_twins, np.nan, across))
            within = [x.mean for arm in (one, other) if (x := measured(arm, kind))]
            least = min(within, default=stats.mean_interval([]))
            rows.append((one.name, other.name, kind, *mean, least.value, _across(mean, least)))
    columns = ["first", "second", "question", "value", "low", "high", "within", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def _across(mean: stats.Estimate, within: stats.Estimate) -> str:
    if mean.low >= LEAST_OF_THE_SAME:
        return "the same"
    if mean.high < min(LEAST_OF_THE_SAME, np.nan_to_num(within.low, nan=within.value)):
        return "different"
    return "not shown to differ"
