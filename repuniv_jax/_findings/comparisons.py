"""Arms compared with each other."""

import itertools
from collections import defaultdict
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
    """Every two arms of a task, or with many arms each against the first; Holm over it all."""
    by_task = defaultdict(list)
    for arm in arms:
        by_task[arm.task].append(arm)
    rows = []
    for first, *others in by_task.values():
        is_few = len(others) < _MOST_ARMS_FOR_ALL_PAIRS
        pairs = (
            itertools.combinations([first, *others], 2) if is_few else ((first, x) for x in others)
        )
        for one, other in pairs:
            if len(one) + len(other) > 2:
                rows += [(one.name, other.name, name, *c) for name, c in _outcomes(one, other)]
    table = pd.DataFrame(rows, columns=["first", "second", "outcome", *stats.Comparison._fields])
    return table.assign(p_holm=stats.holm(table.p))


def measured_columns(arm: Arm) -> list[str]:
    """The columns of a task from Python that hold its own measures."""
    return [name for name in arm.runs if name not in (*_BOOKKEEPING, *arm.records[0].swept)]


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
