"""The matrices of analysis.nc that say how alike every two runs are, and their means."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from repuniv_jax import stats
from repuniv_jax._report.arms import Arm
from repuniv_jax._saved import SIMILARITIES
from repuniv_jax.stats._shared import Likeness, likeness, on_few_inputs, over_folds

Matrix = Float[np.ndarray, "runs other_runs"]

RUNGS = ("function", "inputs", "steps", "features", "parts")
_CHANCE_NULLS = ("rotated", "relabelled")


class Measured(NamedTuple):
    mean: stats.Estimate
    nulls: dict[str, stats.Estimate]
    verdict: Likeness
    by_training: bool | None  # whether it is shown to be above that of untrained networks


def compared_runs(arm: Arm, fewest: int = 2) -> Arm | None:
    """The runs on which findings of similarity rest, if there are so many."""
    if "other_run" not in arm.results.analysis.coords or not arm.successful:
        return None
    runs = arm.successful.runs
    is_compared = runs.run.isin(arm.results.analysis.other_run.values) & ~runs.diverged
    if is_compared.sum() < fewest:
        return None
    chosen = arm.successful.where(is_compared.to_numpy()).independent
    if len(chosen) < fewest:
        return None
    return chosen


def matrix(arm: Arm, variable: str, other: Arm | None = None, **labels: Any) -> Matrix | None:
    """By run and other run, as a mean over the layers. None if no pair has a value."""
    if variable not in arm.results.analysis:
        return None
    values = arm.results.analysis[variable].sel(labels)
    values = values.reindex(run=list(arm.runs.run), other_run=list((other or arm).runs.run))
    if "hook" in values.dims:
        values = values.mean("hook")
    is_pair = np.not_equal.outer(values.run.values, values.other_run.values)
    if np.isnan(values.values[is_pair]).all():
        return None
    return values.values


def rung_matrices(arm: Arm) -> dict[str, Matrix]:
    found = {rung: matrix(arm, SIMILARITIES[rung]) for rung in RUNGS}
    return {rung: values for rung, values in found.items() if values is not None}


def input_sets(arm: Arm) -> Iterator[tuple[str, Matrix]]:
    """The question of function on each of the task's further sets of inputs."""
    if "input_set" not in arm.results.analysis.coords:
        return
    for name in arm.results.analysis.input_set.values.tolist():
        values = matrix(arm, "same_on_more", input_set=name)
        if values is not None:
            yield name, values


def has_room(arm: Arm, rung: str) -> bool:
    """Whether the test could have failed for most of the runs."""
    if f"room_for_{rung}" not in arm.results.analysis:
        return True
    return bool(arm.results.analysis[f"room_for_{rung}"].sel(run=list(arm.runs.run)).mean() >= 0.5)


def measured(arm: Arm, kind: str) -> Measured | None:
    variable = SIMILARITIES[kind]
    own = matrix(arm, variable)
    if own is None:
        if has_room(arm, kind):
            return None
        return Measured(stats.mean_interval([]), {}, Likeness.NO_ROOM, None)
    nulls = {name: matrix(arm, f"{name}_{variable}") for name in (*_CHANCE_NULLS, "untrained")}
    if kind == "mistakes":  # it is 0 by chance, whatever the rates of mistakes are
        nulls = {}
    inputs = np.inf
    if "inputs_compared" in arm.analysis:
        inputs = float(arm.analysis.inputs_compared.min())
    known = {name: x for name, x in nulls.items() if x is not None}
    found = judged(own, known, inputs)
    if len(arm) == 2 and f"without_fold_{variable}" in arm.analysis:
        folds = arm.analysis.sizes["fold"]
        without = [matrix(arm, f"without_fold_{variable}", fold=k) for k in range(folds)]
        found = _judged_over_inputs(own, [x for x in without if x is not None], known, inputs)
    if found.verdict in (Likeness.SAME, Likeness.NEARLY) and not has_room(arm, kind):
        return found._replace(verdict=Likeness.NO_ROOM, by_training=None)
    return found


def judged(own: Matrix, nulls: dict[str, Matrix], inputs: float) -> Measured:
    """How alike the runs are is one matter, and whether training made them so is another."""
    mean = on_few_inputs(stats.mean_of_pairs(own), inputs)
    gains = {name: stats.mean_of_pairs(own - null, most=None) for name, null in nulls.items()}
    over_chance = [gains[name] for name in _CHANCE_NULLS if name in gains]
    verdict = likeness(mean, over_chance or [stats.mean_of_pairs(own, most=None)])
    by_training = None
    if "untrained" in gains and np.isfinite(gains["untrained"].low):
        by_training = bool(gains["untrained"].low > 0)
    means = {name: stats.mean_of_pairs(null) for name, null in nulls.items()}
    return Measured(mean, means, verdict, by_training)


def _judged_over_inputs(
    own: Matrix, without_folds: list[Matrix], nulls: dict[str, Matrix], inputs: float
) -> Measured:
    """Two networks are no sample of networks, but their inputs are a sample of inputs."""
    value = over_folds(own[0, 1], [pairs[0, 1] for pairs in without_folds])
    means = {name: stats.mean_of_pairs(null) for name, null in nulls.items()}
    gains = {name: stats.Estimate(*np.subtract(value, null.value)) for name, null in means.items()}
    over_chance = [gains[name] for name in _CHANCE_NULLS if name in gains]
    mean = on_few_inputs(value, inputs)
    by_training = None
    if "untrained" in gains:
        by_training = bool(gains["untrained"].low > 0)
    return Measured(mean, means, likeness(mean, over_chance or [value]), by_training)
