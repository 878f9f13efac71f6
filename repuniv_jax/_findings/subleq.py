"""Statistics of one arm of the SUBLEQ study."""

from typing import Any

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax._findings.arms import Arm

_MEANS = {"step_acc": 1, "programs_passed": 804}  # with the most that each can be
_MEANS |= dict.fromkeys(("k_off", "k_off_init", "k_off_inputs", "s_off", "s_off_init"), 1)
_LEAST_ATTENTION = 0.3


def statistics(arm: Arm) -> dict[str, Any]:
    means = {
        name: _mean(arm.column(name), most) for name, most in _MEANS.items() if name in arm.runs
    }
    found: dict[str, Any] = {"means": means, "trained_against_untrained": against_untrained([arm])}
    if "k_off_of" in arm.analysis:
        built = arm.analysis.sel(network="constructed").isel(run=0)
        found["constructed"] = {name: built[f"{name}_of"].item() for name in ("k_off", "s_off")}
        found["levels"] = {name: arm.column(name)[0] for name in ("welch_bound", "k_off_random")}
    if "path_acc" in arm.analysis:
        lowest = arm.analysis.path_acc.min("fraction").to_pandas()
        found["lowest_accuracy_on_path"] = {path: _mean(x, 1) for path, x in lowest.items()}
    return found


def against_untrained(arms: list[Arm]) -> dict[str, stats.Comparison]:
    """Each network's change from its own initial weights."""

    def pooled(name: str) -> np.ndarray:
        return np.concatenate([arm.column(name) for arm in arms])

    return {
        name: stats.compare_means(pooled(f"{name}_init"), pooled(name), paired=True)
        for name in ("k_off", "s_off")
        if all(name in arm.runs for arm in arms)
    }


def role_table(arm: Arm, run: str) -> pd.DataFrame:
    """Who reads what from where in one network, and the accuracy without that head."""
    own, rows = arm.analysis.sel(run=run), []
    attention = own.head_attention.to_series()
    for (layer, head, role), paid in attention[attention >= _LEAST_ATTENTION].items():
        at = own.sel(layer=layer, head=head, role=role)
        rows.append((layer, head, role, at.head_source.item(), paid, at.ablated_acc.item()))
    return pd.DataFrame(
        rows, columns=["layer", "head", "reads", "from", "attention", "acc_without"]
    )


def _mean(values: np.ndarray, most: float) -> stats.Estimate:
    return stats.Estimate(*np.clip(stats.mean_interval(values), 0, most).tolist())
