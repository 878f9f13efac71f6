"""An arm: the runs of a sweep that differ only in their seeds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._config.values import from_plain
from repuniv_jax._errors import InputError, suggest
from repuniv_jax._results import Record, Results
from repuniv_jax.groups._group import Group
from repuniv_jax.groups._spec import make_group


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    results: Results
    runs: pd.DataFrame

    def __len__(self) -> int:
        return len(self.runs)

    @cached_property
    def records(self) -> list[Record]:
        return [self.results._record(run) for run in self.runs.run]

    @property
    def task(self) -> str:
        return self.records[0].task

    @property
    def settings(self) -> dict[str, Any]:
        return self.records[0].settings

    @property
    def seeds(self) -> list[tuple[int | None, int | None]]:
        return [(record.init_seed, record.split_seed) for record in self.records]

    @property
    def is_crossed(self) -> bool:
        return "init_seed" in self.records[0].swept

    @cached_property
    def analysis(self) -> xr.Dataset:
        return _own_part(self.results.analysis, self.runs.run)

    @cached_property
    def metrics(self) -> xr.Dataset:
        return _own_part(self.results.metrics, self.runs.run).dropna("step", how="all")

    @property
    def has_history(self) -> bool:
        return self.metrics.sizes["step"] > 1

    @cached_property
    def group(self) -> Group:
        return make_group(from_plain(self.settings, self.results.folder)["group"])

    @property
    def irreps(self) -> list[str]:
        """The group's non-trivial irreps."""
        return self.group.irrep_names[1:]

    def by_irrep(self, variable: str) -> pd.DataFrame:
        return self.analysis[variable].sel(irrep=self.irreps).to_pandas()

    def column(self, name: str) -> np.ndarray:
        return self.runs[name].to_numpy(dtype=float, na_value=np.nan)


Sweeps = Results | Sequence[Results]


def arms_of(sweeps: Sweeps) -> list[Arm]:
    """Every arm. With several sweeps, an arm's name begins with its folder's."""
    listed = [sweeps] if isinstance(sweeps, Results) else sweeps
    arms, seen = [], Counter[str]()
    for results in listed:
        folder = results.folder.resolve().name
        seen[folder] += 1
        prefix = folder if seen[folder] == 1 else f"{folder} ({seen[folder]})"
        for name, runs in results.runs.groupby("arm", sort=False):
            full = name if len(listed) == 1 else prefix if name == "all" else f"{prefix}: {name}"
            arms.append(Arm(str(full), results, runs))
    return arms


def pick_arm(source: Results | Arm, name: str | None) -> Arm:
    """The named arm, or the first."""
    if isinstance(source, Arm):
        return source
    arms = {arm.name: arm for arm in arms_of(source)}
    if name is not None and name not in arms:
        raise InputError(f"{source.folder} has no arm '{name}'. {suggest(name, arms)}")
    return arms[next(iter(arms)) if name is None else name]


def _own_part(dataset: xr.Dataset, runs: pd.Series) -> xr.Dataset:
    """The rows of some runs, without the variables that only other arms have."""
    own = dataset.sel(run=list(runs))
    always = ("similarity", "learned_at")
    return own.drop_vars([k for k, x in own.items() if k not in always and x.isnull().all()])
