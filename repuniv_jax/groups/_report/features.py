"""What every finding reads: which runs succeeded, and which irreps each run has."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Bool

from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD
from repuniv_jax.groups._analysis.outcomes import has_succeeded
from repuniv_jax.groups._analysis.progress import can_tell_usage, is_used
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Arm

SETTINGS = [x.metadata["typed_as"] or x.name for x in dataclasses.fields(GroupSettings)]


def has_generalised(arm: Arm) -> Bool[np.ndarray, "runs"]:
    """Or has fitted the whole table, in an arm where no pair is known to be held out."""
    accurate = has_succeeded(arm.runs)
    if has_test_pairs(arm):
        accurate &= arm.runs.test_acc.notna()
    return accurate.to_numpy(bool, na_value=False)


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
    if used is None:
        return key_table(arm)
    return used
