"""Which irreps an arm's runs have, as tables with a row for each run."""

import dataclasses

import numpy as np
import pandas as pd

from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY, KEY_THRESHOLD
from repuniv_jax.groups._analysis.outcomes import judged_accuracy
from repuniv_jax.groups._analysis.progress import can_tell_usage, is_used
from repuniv_jax.groups._report import published
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Arm

SETTINGS = [x.metadata["typed_as"] or x.name for x in dataclasses.fields(GroupSettings)]
_TYPES = {1: "real", 0: "complex", -1: "quaternionic"}


def has_generalised(arm: Arm) -> np.ndarray:
    """Or has fitted the whole table, in an arm where no pair is known to be held out."""
    accuracy = arm.runs.test_acc if has_test_pairs(arm) else judged_accuracy(arm.runs)
    return (accuracy >= GROK_ACCURACY).to_numpy(bool, na_value=False)


def has_test_pairs(arm: Arm) -> bool:
    return "test_acc" in (arm.whole or arm).metrics


def can_grok(arm: Arm) -> bool:
    return arm.has_history and has_test_pairs(arm)


def task_of(arm: Arm) -> GroupSettings:
    return GroupSettings(**{name: arm.setting(name) for name in SETTINGS})


def irreps_of(arm: Arm) -> list[str]:
    """The group's non-trivial irreps."""
    return arm.setting("group").irrep_names[1:]


def by_irrep(arm: Arm, variable: str) -> pd.DataFrame:
    """Unlike `arm.analysis`, it has a variable that is all NaN too."""
    return (
        arm.results.analysis[variable].sel(run=list(arm.runs.run), irrep=irreps_of(arm)).to_pandas()
    )


def key_table(arm: Arm) -> pd.DataFrame:
    return by_irrep(arm, "similarity") > KEY_THRESHOLD


def used_table(arm: Arm) -> pd.DataFrame | None:
    """None before the analysis."""
    if not can_tell_usage(arm.analysis) or arm.setting("loss") == "mse":
        return None
    used = is_used(arm.analysis, has_generalised(arm))
    return used.sel(irrep=irreps_of(arm)).to_pandas()


def used_or_key(arm: Arm) -> pd.DataFrame:
    used = used_table(arm)
    return key_table(arm) if used is None else used


def kinds_of(arm: Arm) -> pd.Series:
    """Each irrep's complex dimension and type, which mean the same in any group."""
    irreps = sorted(arm.setting("group").irreps[1:], key=lambda x: (x.degree, -x.indicator))
    return pd.Series({x.name: f"{x.degree}-d {_TYPES[x.indicator]}" for x in irreps})


def kind_order(kind: str) -> tuple[int, int]:
    degree, name = kind.split("-d ")
    return int(degree), list(_TYPES.values()).index(name)


def used_by_kind(arm: Arm) -> pd.DataFrame:
    """How many irreps of each kind a run uses."""
    kinds = kinds_of(arm)
    return used_or_key(arm)[kinds.index].T.groupby(kinds, sort=False).sum().T


def are_on_several_groups(arms: list[Arm]) -> bool:
    """Counting only the arms that have a mechanism to show."""
    return len({arm.setting("group") for arm in arms if arm.successful}) > 1


def is_the_papers_problem(arm: Arm) -> bool:
    """Whether it is S5 and the paper's MLP, for which the paper has 50 seeds."""
    task = task_of(arm)
    is_their_mlp = task.model == "mlp" and task.is_shallow and not task.bias
    is_as_theirs = is_their_mlp and task.embedding == "learned" and task.boost == 1
    data = task.train_mask, task.split, task.label_noise, task.loss_name
    has_their_data = task.has_test_pairs and data == (None, "random", 0, "cross_entropy")
    return is_as_theirs and has_their_data and set(irreps_of(arm)) == set(published.S5_KEY_COUNTS)
