"""Arms compared with each other."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax._findings.arms import Arm
from repuniv_jax._findings.groups import key_table
from repuniv_jax.groups._definitions import GROK_ACCURACY

_MOST_ARMS_FOR_ALL_PAIRS = 6
_MEANS = {"group": ("n_key_irreps", "fve_logits"), "subleq": ("step_acc", "k_off", "s_off")}
_BOOKKEEPING = ("run", "seed", "arm", "final_step", "diverged")


def compare_arms(arms: list[Arm]) -> pd.DataFrame:
    """The comparisons of `_pairs`, with Holm's correction over them all."""
    rows = [
        (one.name, other.name, outcome, *comparison)
        for one, other in _pairs(arms)
        if len(one) + len(other) > 2
        for outcome, comparison in _outcomes(one, other)
    ]
    table = pd.DataFrame(rows, columns=["first", "second", "outcome", *stats.Comparison._fields])
    return table.assign(p_holm=stats.holm(table.p))


def measured_columns(arm: Arm) -> list[str]:
    """The columns of a task from Python that hold its own measures."""
    return [name for name in arm.runs if name not in (*_BOOKKEEPING, *arm.records[0].swept)]


def _pairs(arms: list[Arm]) -> Iterator[tuple[Arm, Arm]]:
    """Every two arms of a task. Of many, each against the first on the same group."""
    if len(arms) <= _MOST_ARMS_FOR_ALL_PAIRS:
        yield from ((x, y) for x, y in itertools.combinations(arms, 2) if x.task == y.task)
        return
    firsts: dict[tuple, Arm] = {}
    for arm in arms:
        first = firsts.setdefault((arm.task, arm.settings.get("group")), arm)
        if first is not arm:
            yield first, arm


def _outcomes(one: Arm, other: Arm) -> Iterator[tuple[str, stats.Comparison]]:
    paired = set(one.seeds) == set(other.seeds) and one.seeds[0][0] is not None
    order = [other.seeds.index(seeds) for seeds in one.seeds] if paired else slice(None)

    def columns(name: str) -> tuple[np.ndarray, np.ndarray]:
        return one.column(name), other.column(name)[order]

    for name in _MEANS.get(one.task) or measured_columns(one):
        if name in one.runs and name in other.runs:
            yield name, stats.compare_means(*columns(name), paired=paired)
    if one.task != "group":
        return
    before, after = (accuracy >= GROK_ACCURACY for accuracy in columns("test_acc"))
    yield "generalised", stats.compare_proportions(before, after, paired=paired)
    if one.has_history and other.has_history:
        horizon = np.concatenate(columns("final_step")).min()
        yield "grok_step", stats.compare_times(*columns("grok_step"), horizon, paired=paired)
    if one.irreps == other.irreps:
        keys = key_table(one), key_table(other).iloc[order]
        for irrep in one.irreps:
            before, after = (key[irrep].to_numpy() for key in keys)
            if before.any() or after.any():
                yield f"{irrep} is key", stats.compare_proportions(before, after, paired=paired)
