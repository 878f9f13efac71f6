"""What every finding reads: which runs succeeded, and the keys of an arm in summary.json."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from repuniv_jax import stats
from repuniv_jax.study import GREY, PALETTE, Arm
from repuniv_jax.subleq._settings import GOOD_ACCURACY

# The three networks that the analysis sets side by side.
COLOURS = {"constructed": PALETTE[4], "trained": PALETTE[0], "untrained": GREY}


@dataclass(frozen=True)
class Agreement:
    """Correlations between networks' maps of where the quantities are, by one method."""

    with_constructed: stats.Estimate
    with_each_other: stats.Estimate


@dataclass(frozen=True)
class AmongLearned:
    """Of the runs that learned the step. The keys that may be None need the analysis."""

    means: dict[str, stats.Estimate]
    trained_against_untrained: dict[str, stats.Comparison]
    constructed: dict[str, float] | None = None
    levels: dict[str, float] | None = None
    lowest_accuracy_on_path: dict[str, stats.Estimate] | None = None
    mistakes: pd.DataFrame | None = None
    agreement: dict[str, Agreement] | None = None


@dataclass(frozen=True)
class SubleqStatistics:
    """How well an arm's runs compute, and how."""

    means: dict[str, stats.Estimate]
    mistakes: pd.DataFrame | None
    among_learned: AmongLearned | None


def has_learned(measures: Any) -> Bool[np.ndarray, "runs"]:
    """The study's one rule for success, on a table or a dataset of each run's measures."""
    return np.asarray(measures.step_acc, float) >= GOOD_ACCURACY


def means(arm: Arm, shares: Sequence[str]) -> dict[str, stats.Estimate]:
    arm = arm.independent
    found = {name: bounded_mean(arm.column(name), 1) for name in shares if name in arm.runs}
    if "programs_passed" in arm.runs:
        found["programs_passed"] = bounded_mean(arm.column("programs_passed"), programs_tried(arm))
    return found


def bounded_mean(values: np.ndarray, most: float) -> stats.Estimate:
    """A held-out R^2 can be a little below 0."""
    return stats.mean_interval(np.maximum(values, 0), 0, most)


def programs_tried(arm: Arm) -> int:
    return arm.results.analysis.sizes["program"]


def starts_untrained(arm: Arm) -> bool:
    return arm.settings.get("init", "fresh") == "fresh"


def at_start(arm: Arm) -> str:
    """What to call a run's first weights."""
    return "untrained" if starts_untrained(arm) else "at step 0"


def labels(*arms: Arm) -> dict[str, str]:
    """What to call each network, by its name in analysis.nc."""
    null = "untrained" if all(map(_has_untrained_null, arms)) else "at step 0"
    return {"constructed": "hand-built", "trained": "trained", "untrained": null}


def _has_untrained_null(arm: Arm) -> bool:
    """An older analysis has the run's start in its place, even if that was hand-built."""
    if starts_untrained(arm) or "k_off_of" not in arm.analysis:
        return True
    return bool((arm.analysis.k_off_of.sel(network="untrained") != arm.analysis.k_off_init).any())
