"""All that is found in some sweeps, and its form in summary.json."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from repuniv_jax import stats
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm, Sweeps, arms_of
from repuniv_jax._report.comparisons import compare_fairly
from repuniv_jax._report.grids import Grid, grid_of
from repuniv_jax._report.reporter import Reporter


@dataclass(frozen=True)
class Findings:
    """`own` has each arm's statistics from its study's reporter.

    The report quotes `fair_comparisons`, or else follows the responses of a `grid`.
    """

    own: dict[Arm, Any]
    times_to_goal: dict[Arm, stats.Survival]
    fair_comparisons: pd.DataFrame
    grid: Grid | None

    @classmethod
    def of(cls, sweeps: Sweeps) -> "Findings":
        arms = arms_of(sweeps)
        times = {
            arm: stats.survival(arm.column(GOAL_STEP), arm.column("final_step"))
            for arm in arms
            if arm.goal_verb and arm.has_history
        }
        own = {arm: arm.reporter.statistics(arm) for arm in arms}
        grid = grid_of(own) if len(arms) > 2 else None
        return cls(own, times, compare_fairly([] if grid else arms), grid)

    @property
    def arms(self) -> list[Arm]:
        return list(self.own)

    @property
    def by_reporter(self) -> dict[Reporter, dict[Arm, Any]]:
        """`own`, split by study."""
        split: dict[Reporter, dict[Arm, Any]] = defaultdict(dict)
        for arm, found in self.own.items():
            split[arm.reporter][arm] = found
        return split

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"arms": {arm.name: self._of_arm(arm) for arm in self.arms}}
        found["fair_comparisons"] = self.fair_comparisons
        if self.grid:
            found["grid"] = self.grid.points
        for reporter, own in self.by_reporter.items():
            found |= reporter.pooled_statistics(list(own))
        return _plain(found)

    def _of_arm(self, arm: Arm) -> dict[str, Any]:
        found = {"task": arm.study, "runs": len(arm), "diverged": arm.diverged}
        if arm in self.times_to_goal:
            found["time_to_goal"] = self.times_to_goal[arm]
        return found | _plain(self.own[arm])


def _plain(value: Any) -> Any:
    """Only what JSON holds. A number that is not finite becomes null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    elif dataclasses.is_dataclass(value):
        value = {name: field for name, field in vars(value).items() if field is not None}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
