"""All that is found in some sweeps, and its form in summary.json."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from repuniv_jax import stats
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm, Reporter, Sweeps, arms_of
from repuniv_jax._report.comparisons import compare_fairly
from repuniv_jax._report.forks import sibling_agreement
from repuniv_jax._report.grids import Grid, grid_of
from repuniv_jax._report.sameness.across_arms import between_arms, trends
from repuniv_jax._report.sameness.ladder import Similarity, similarity_of


@dataclass(frozen=True)
class Findings:
    """`own` has each arm's statistics from its study's reporter.

    The report quotes `fair_comparisons`, or else follows the responses of a `grid`.
    """

    own: dict[Arm, Any]
    times_to_goal: dict[Arm, stats.Survival]
    similarity: dict[Arm, Similarity | None]
    between_arms: pd.DataFrame
    along: Grid | None  # the grid, or two arms that differ in one number
    trends: pd.DataFrame
    fair_comparisons: pd.DataFrame
    grid: Grid | None
    forks: pd.DataFrame

    @classmethod
    def of(cls, sweeps: Sweeps, response: str | None = None) -> "Findings":
        arms = arms_of(sweeps)
        own = {arm: arm.reporter.statistics(arm) for arm in arms}
        # Arms that differ only in their fork step are one experiment, with a figure of its own.
        compared = [] if _differ_only_in_forks(arms) else arms
        grid = None
        if len(compared) > 2 or response:
            grid = grid_of(own, response)
        if response and not grid:
            raise InputError(f"response={response} needs a grid over one or two numeric settings.")
        similarity = {arm: similarity_of(arm) for arm in arms}
        along = grid
        if len(compared) == 2:
            along = grid_of(own)
        return cls(
            own=own,
            times_to_goal={x: x.survival(GOAL_STEP) for x in arms if x.goal_verb and x.has_history},
            similarity=similarity,
            between_arms=between_arms({arm: similarity[arm] for arm in compared}),
            along=along,
            trends=trends(along, similarity),
            fair_comparisons=compare_fairly([] if grid else compared),
            grid=grid,
            forks=sibling_agreement(arms),
        )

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
        if len(self.between_arms):
            found["similarity_between_arms"] = self.between_arms
        if len(self.trends):
            found["similarity_along_grid"] = self.trends
        if self.grid:
            found |= {"grid": self.grid.points, "thresholds": self.grid.thresholds}
        if len(self.forks):
            found["forks"] = self.forks
        for reporter, own in self.by_reporter.items():
            found |= reporter.pooled_statistics(list(own))
        return plain(found)

    def _of_arm(self, arm: Arm) -> dict[str, Any]:
        found = {"task": arm.study, "runs": len(arm), "diverged": arm.diverged}
        if arm in self.times_to_goal:
            found["time_to_goal"] = self.times_to_goal[arm]
        if self.similarity[arm]:
            found["similarity"] = self.similarity[arm]
        return found | plain(self.own[arm])


def _differ_only_in_forks(arms: list[Arm]) -> bool:
    steps = {arm.swept.get("fork_at") for arm in arms}
    return len(steps) > 1 and all(len(arm.swept) == 1 for arm in arms)


def plain(value: Any) -> Any:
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
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
