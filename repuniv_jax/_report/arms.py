"""An arm: the runs of a sweep that differ only in their seeds."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax import stats
from repuniv_jax._config.registry import imported, study_fields, study_or_none
from repuniv_jax._config.values import from_plain
from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.settings import parse_value
from repuniv_jax._core.task import GOAL_STEP, Goal
from repuniv_jax._report.reporter import Reporter, Success
from repuniv_jax._report.saved import SavedSweep
from repuniv_jax._store.folder import Record

Sweeps = SavedSweep | Sequence[SavedSweep]
"""One sweep's results, or those of several."""

_BOOKKEEPING = ("seed", "final_step", "diverged", GOAL_STEP)
_WITHIN_AN_ARM = ("init_seed", "split_seed", "fork")


@dataclass(frozen=True, eq=False)
class Arm:
    """The saved results of runs that differ only in their seeds. `len` counts them.

    Attributes:
        name: Its name in the report; `all` in a sweep without arms.
        results: The sweep that it is part of.
        runs: Its rows of runs.csv.
        whole: The arm that it is a part of, if it comes from `where`.
    """

    name: str
    results: SavedSweep
    runs: pd.DataFrame
    whole: "Arm | None" = None

    def __len__(self) -> int:
        return len(self.runs)

    @staticmethod
    def joined(arms: Sequence["Arm"]) -> "Arm":
        """The runs of several arms of one sweep, as if they were one."""
        return Arm("all", arms[0].results, pd.concat([arm.runs for arm in arms]))

    @property
    def study(self) -> str:
        """The name of its study."""
        return self._records[0].task

    @property
    def reporter(self) -> Reporter:
        """Its study's reporter."""
        return reporter_of(self.study)

    @property
    def naming(self) -> tuple[str, ...]:
        """The settings that say which problem it is on."""
        study = study_or_none(self.study)
        return study.naming if study else ()

    @property
    def label(self) -> str:
        """Its name, or in a sweep without arms, what problem it is on."""
        if self.name != "all":
            return self.name
        return "-".join(str(self.setting(name)) for name in self.naming) or "all runs"

    @property
    def title(self) -> str:
        """Its label, and which of its runs these are."""
        runs = f"{len(self)} run{'s' * (len(self) > 1)}"
        if not self.success or (self.success.runs.all() and not self.whole):
            return runs if self.label == "all runs" else f"{self.label}: {runs}"
        count, verb = self.success.runs.sum(), self.success.verb
        if count < len(self):
            return f"{self.label}: {runs}, of which {count or 'none'} {verb}"
        return f"{self.label}: the {len(self)} of {len(self.whole or self)} that {verb}"

    @cached_property
    def success(self) -> Success | None:
        """Which runs solved the problem, if its study can tell."""
        return self.reporter.success(self)

    @cached_property
    def successful(self) -> "Arm":
        """The runs that solved it, or all if there is no telling. Without any, it is falsy."""
        return self.where(self.success.runs) if self.success else self

    def where(self, chosen: np.ndarray) -> "Arm":
        """An arm of the runs for which `chosen` is true."""
        return self if chosen.all() else Arm(self.name, self.results, self.runs[chosen], self)

    @property
    def swept(self) -> dict[str, Any]:
        """The settings in which its sweep's arms differ, with its own values."""
        return {k: x for k, x in self._records[0].swept.items() if k not in _WITHIN_AN_ARM}

    @property
    def settings(self) -> dict[str, Any]:
        """Its settings, as the folder records them."""
        return self._records[0].settings

    def setting(self, name: str) -> Any:
        """The value that a field of its task had."""
        return self._parsed_settings[name]

    @property
    def seeds(self) -> list[tuple[int | None, int | None]]:
        """Each run's seeds for its weights and for its data. Imported networks have none."""
        return [(record.init_seed, record.split_seed) for record in self._records]

    @property
    def short_names(self) -> dict[str, str]:
        """Each run's name without the arm's."""
        return {x.run: x.run.removeprefix(f"{x.arm}_") for x in self._records}

    @property
    def is_crossed(self) -> bool:
        """Whether its runs cross some initial weights with some data."""
        return "init_seed" in self._records[0].swept

    @property
    def is_forked(self) -> bool:
        """Whether each of its seeds has several children."""
        return "fork" in self._records[0].swept

    @cached_property
    def independent(self) -> "Arm":
        """Runs of which no two share a seed: one child of each, or a crossed design's diagonal.

        Tests take only these, and intervals are as wide as for this many runs.
        """
        if not (self.is_crossed or self.is_forked):
            return self
        # A seed that all runs have is a setting, and not a source of variation.
        varying = [len(set(seeds)) > 1 for seeds in zip(*self.seeds, strict=True)]
        taken, chosen = set[tuple](), np.zeros(len(self), bool)
        for row, seeds in enumerate(self.seeds):
            own = {
                (kind, seed) for kind, seed in enumerate(seeds) if varying[kind] or not any(varying)
            }
            if not own & taken:
                chosen[row], taken = True, taken | own
        return self.where(chosen)

    def share(self, count: int) -> stats.Estimate:
        """So many of its runs as a share of them, with Wilson's interval."""
        return stats.wilson(count, len(self), len(self.independent))

    def survival(self, column: str) -> stats.Survival:
        """How long its runs took to reach the step in a column, in which NaN means never."""
        found, apart = (
            stats.survival(x.column(column), x.column("final_step"))
            for x in (self, self.independent)
        )
        median, (_, low, high) = found.median.value, apart.median
        bands = apart.curve[["time", "low", "high"]]
        curve = pd.merge_asof(found.curve[["time", "waiting"]], bands, on="time").bfill()
        curve["low"], curve["high"] = (
            np.fmin(curve.low, curve.waiting),
            np.fmax(curve.high, curve.waiting),
        )
        return found._replace(
            curve=curve, median=stats.Estimate(median, min(low, median), max(high, median))
        )

    @property
    def diverged(self) -> int:
        """How many of its runs diverged."""
        return int(self.runs.diverged.sum())

    @cached_property
    def analysis(self) -> xr.Dataset:
        """Its part of analysis.nc, without the variables that are all NaN there."""
        return _own_part(self.results.analysis, self.runs.run)

    @cached_property
    def metrics(self) -> xr.Dataset:
        """Its part of metrics.nc."""
        return _own_part(self.results.metrics, self.runs.run).dropna("step", how="all")

    @property
    def has_history(self) -> bool:
        """Whether it was measured during training, as networks trained elsewhere were not."""
        return self.metrics.sizes["step"] > 1

    @property
    def goal_verb(self) -> str | None:
        """What a run has done at its `goal_step`, if there is that column."""
        return self.results.analysis.attrs.get("goal")

    @property
    def goal(self) -> Goal | None:
        """Its task's goal, if the folder records all of it."""
        known = self.results.analysis.attrs
        if "goal_measure" not in known:
            return None
        return Goal(
            known["goal"], known["goal_measure"], known["goal_level"], bool(known["goal_falls"])
        )

    @property
    def measured_columns(self) -> list[str]:
        """The numeric columns that are neither settings nor bookkeeping."""
        numeric = self.runs.select_dtypes(["number", "bool"])
        return [x for x in numeric if x not in (*_BOOKKEEPING, *self._records[0].swept)]

    def column(self, name: str) -> np.ndarray:
        """A numeric column of runs.csv as floats, with NaN where a cell is empty."""
        return self.runs[name].to_numpy(dtype=float, na_value=np.nan)

    def limits(self, name: str) -> tuple[float, float]:
        """Its reporter's `limits` for a column, unless its values break them, as percentages do."""
        (least, most), values = self.reporter.limits(name), self.column(name)
        return (-np.inf, np.inf) if np.any((values < least) | (values > most)) else (least, most)

    def mean(self, name: str) -> stats.Estimate:
        """The mean of a column's finite values, with an interval that stays within its `limits`."""
        mean, low, high = stats.mean_interval(self.column(name), *self.limits(name))
        if self.independent is not self:
            _, low, high = stats.mean_interval(self.independent.column(name), *self.limits(name))
        return stats.Estimate(mean, min(low, mean), max(high, mean))

    @cached_property
    def _records(self) -> list[Record]:
        return [self.results.records[run] for run in self.runs.run]

    @cached_property
    def _parsed_settings(self) -> dict[str, Any]:
        values = from_plain(self.settings, self.results.folder)
        fields = study_fields(self.study) if study_or_none(self.study) else {}
        return values | {k: parse_value(x, values.get(k, x.default)) for k, x in fields.items()}


@functools.cache
def reporter_of(study_name: str) -> Reporter:
    study = study_or_none(study_name)
    return imported(study.reporter)() if study and study.reporter else Reporter()


def arms_of(sweeps: Sweeps) -> list[Arm]:
    """Every arm. With several sweeps, an arm's name begins with its folder's."""
    listed = [sweeps] if isinstance(sweeps, SavedSweep) else sweeps
    arms, seen = [], Counter[str]()
    for results in listed:
        folder = results.folder.resolve().name
        seen[folder] += 1
        prefix = folder if seen[folder] == 1 else f"{folder} ({seen[folder]})"
        for name, runs in results.runs.groupby("arm", sort=False):
            full = prefix if name == "all" else f"{prefix}: {name}"
            arms.append(Arm(str(name) if len(listed) == 1 else full, results, runs))
    return arms


def pick_arm(source: SavedSweep | Arm, name: str | None = None, needs: str = "final_step") -> Arm:
    """The arm that a figure function was asked to draw: by default, the first.

    If it lacks the variable of the analysis that the figure `needs`, an `InputError` says so.
    """
    if isinstance(source, SavedSweep):
        arms = {arm.name: arm for arm in arms_of(source)}
        if name is not None and name not in arms:
            raise InputError(f"{source.folder} has no arm '{name}'. {suggest(name, arms)}")
        source = arms[next(iter(arms)) if name is None else name]
    if needs not in source.analysis:
        raise InputError(
            f"This figure needs {needs}, which arm {source.name} lacks: it is of another task, "
            "unfinished, or without history."
        )
    return source


def pick_successful(
    source: SavedSweep | Arm, name: str | None = None, needs: str = "final_step"
) -> Arm:
    """`pick_arm`, for a figure of mechanism: only the runs that succeeded.

    If none did, it is the whole arm, whose title says so.
    """
    arm = pick_arm(source, name, needs)
    return arm.successful if arm.successful and needs in arm.successful.analysis else arm


def arms_with(variable: str, sweeps: Sweeps) -> list[Arm]:
    """The arms whose analysis has a variable. If none does, an `InputError` says so."""
    arms = arms_of(sweeps)
    return [arm for arm in arms if variable in arm.analysis] or [pick_arm(arms[0], needs=variable)]


def _own_part(dataset: xr.Dataset, runs: pd.Series) -> xr.Dataset:
    own = dataset.sel(run=list(runs))
    return own.drop_vars([name for name, values in own.items() if values.isnull().all()])
