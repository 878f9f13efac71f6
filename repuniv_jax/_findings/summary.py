"""All statistics of some sweeps, as they appear in summary.json."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax._findings import groups, subleq
from repuniv_jax._findings.arms import Arm, Sweeps, arms_of
from repuniv_jax._findings.comparisons import compare_arms, measured_columns

Statistics = dict[str, Any]


def statistics(sweeps: Sweeps) -> Statistics:
    arms = arms_of(sweeps)
    found = {"arms": {arm.name: _of_arm(arm) for arm in arms}, "comparisons": compare_arms(arms)}
    computers = [x for x in arms if x.task == "subleq" and x.settings["instruction"] != "reverse"]
    if computers:
        found["trained_against_untrained"] = subleq.against_untrained(computers)
    return _plain(found)


def _of_arm(arm: Arm) -> Statistics:
    counts = {"task": arm.task, "runs": len(arm), "diverged": arm.runs.diverged.sum()}
    if study := {"group": groups, "subleq": subleq}.get(arm.task):
        return counts | study.statistics(arm)
    means = {name: stats.mean_interval(arm.column(name)) for name in measured_columns(arm)}
    return counts | {"means": means}


def _plain(value: Any) -> Any:
    """Only what JSON holds. A number that is not finite becomes null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
