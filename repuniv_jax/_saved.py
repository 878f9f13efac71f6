"""A sweep folder, opened for reading."""

import ast
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._config.declared import run_fields
from repuniv_jax._config.registry import (
    BUILT_IN,
    CUSTOM,
    make_task,
    own_fields,
    study_fields,
    study_or_none,
)
from repuniv_jax._config.values import from_plain
from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.files import with_home
from repuniv_jax._core.settings import as_arguments
from repuniv_jax._core.task import Data, Params, Task
from repuniv_jax._core.weight_files import Tree, read_tree, stack_trees
from repuniv_jax._store.datasets import read_dataset, runs_table
from repuniv_jax._store.folder import Folder, Record

Runs: TypeAlias = str | int | Sequence[str | int] | np.ndarray | pd.Series | None
"""One run by name or row, a list of them, a boolean for each run, or None for all."""

SIMILARITIES = {
    "function": "same_function",
    "mistakes": "same_mistakes",
    "inputs": "same_inputs",
    "reliance": "same_reliance",
    "steps": "same_steps",
    "features": "same_features",
    "parts": "same_parts",
    "geometry": "cka",
}
"""The ways in which runs are compared, each with its variable in analysis.nc."""


class SavedSweep:
    """What a folder holds, which is all that a report reads. `Results` lists its attributes."""

    def __init__(self, folder: Path | str, task: Task | None = None) -> None:
        self.folder = with_home(folder)
        self._store = Folder(self.folder).readable
        self.summary = self._store.read_summary()
        self.config = self._store.read_config()
        self.analysis = read_dataset(self._store.analysis)
        self.metrics = read_dataset(self._store.metrics)
        self.runs: pd.DataFrame = runs_table(self.analysis)
        self.records = {record.run: record for record in self._store.records()}
        # A folder holds no code, so only the task itself knows the structure of its weights.
        self._given_task: Any = task

    def __repr__(self) -> str:
        return f"<Results of {len(self.runs)} runs in {self.folder}>"

    def params(self, run: Runs = None, step: int | None = None) -> Params:
        """One run's weights, or several runs' stacked: the last, or at one of `snapshot_steps`."""
        return self._read(run, lambda names: [self._weights(x, step) for x in names], "weights")

    def data(self, run: Runs = None) -> Data:
        """One run's data, such as its `train_mask`, or several runs' stacked."""
        return self._read(run, self._store.read_data, "data")

    def similarity(self, kind: str, inputs: str | None = None) -> xr.DataArray:
        """How alike every two runs are, by `run` and `other_run`, where 1 means the same.

        A pair is NaN if it was not compared, as for runs on different problems, or if the test had
        no room to tell the two apart.

        Args:
            kind: One of the five questions: `function`, `inputs`, `steps`, `features` or `parts`.
                There are also `mistakes`, `reliance` and `geometry`.
            inputs: For `function`, the name of one of the task's `more_inputs`.
        """
        if kind not in SIMILARITIES:
            raise InputError(f"There is no similarity '{kind}'. {suggest(kind, SIMILARITIES)}")
        if SIMILARITIES[kind] not in self.analysis:
            raise InputError(
                f"{self.folder} has no similarity of {kind}. It takes a finished sweep of two runs "
                "or more, on a task with inputs(key, count) and forward(params, x, hook). For an "
                "older folder, run python -m repuniv_jax.analyze on it."
            )
        values = self.analysis[SIMILARITIES[kind]]
        if inputs is not None:
            values = self._on_more_inputs(kind, inputs)
        values = values.reindex(other_run=list(self.runs.run))
        if "hook" in values.dims:
            values = values.mean("hook")
        return values.rename(kind)

    def snapshot_steps(self, run: str | int = 0) -> list[int]:
        """The steps at which a run's weights were kept."""
        name = self._record(run).run
        saved, last = self._store.snapshot_steps(name), self._last_step(name)
        return [step for step in saved if last is None or step <= last]

    def settings(self, run: str | int = 0) -> dict[str, Any]:
        """The value of every setting for one run, as the folder records it."""
        return dict(self._record(run).settings)

    def task(self, run: str | int = 0) -> Any:
        """The run's task, which the analyses take as their first argument.

        A folder holds no code. So unless `load` was given the task, a subclass of a study's task
        comes back as the study's own class, and any other task from Python raises an `InputError`.
        """
        record = self._record(run)
        if self._given_task is not None:
            return self._own_task(record.run)
        if record.task == CUSTOM:
            raise InputError(f"{self.folder} was trained on a task from Python. Use that object.")
        return make_task(record.task, from_plain(record.settings, self._store.path))

    def _on_more_inputs(self, kind: str, name: str) -> xr.DataArray:
        if kind != "function" or "input_set" not in self.analysis.coords:
            raise InputError("inputs= is for the function of a task that has more_inputs.")
        known = self.analysis.input_set.values.tolist()
        if name not in known:
            raise InputError(f"There are no inputs named '{name}'. {suggest(name, known)}")
        return self.analysis.same_on_more.sel(input_set=name, drop=True)

    def _record(self, run: Any) -> Record:
        names = self.runs.run
        if isinstance(run, int | np.integer) and -len(names) <= run < len(names):
            return self.records[names.iloc[run]]
        if run not in self.records:
            raise InputError(f"{self.folder} has no run '{run}'. {suggest(str(run), names)}")
        return self.records[str(run)]

    def _names(self, run: Any) -> list[str]:
        if run is None:
            return list(self.runs.run)
        if np.isscalar(run):
            return [self._record(run).run]
        chosen = list(run)
        if not chosen or pd.api.types.infer_dtype(chosen) != "boolean":
            return [self._record(one).run for one in chosen]
        if len(chosen) != len(self.runs):
            raise InputError(f"Give a boolean for each of the {len(self.runs)} runs.")
        return list(self.runs.run[pd.array(chosen, "boolean").to_numpy(bool, na_value=False)])

    def _own_task(self, run: str) -> Task | None:
        """The given task with the fields that this run had, or else that of an installed study."""
        record, task = self.records[run], self._given_task
        if task is None:
            if record.task in BUILT_IN or not study_or_none(record.task):
                return None
            return self.task(run)
        fields = _recorded_fields(task, record.settings)
        if record.task != CUSTOM:
            recorded = from_plain(record.settings, self._store.path)
            fields |= as_arguments(recorded, study_fields(record.task))
        if not fields:
            return task
        return dataclasses.replace(task, **fields)

    def _read(self, run: Runs, read: Callable[[list[str]], list[Tree]], part: str) -> Any:
        names = self._names(run)
        if not names:
            raise InputError("No run is selected. Give at least one.")
        trees = read(names)
        try:
            tree = trees[0] if np.isscalar(run) else stack_trees(trees)
        except (ValueError, KeyError, IndexError):
            raise InputError(
                "These runs do not stack: their shapes differ. Ask for one run, or for the list "
                "of one arm's runs."
            ) from None
        task = self._own_task(names[0])
        if task is None:
            return tree
        from repuniv_jax._core.trees import in_its_structure  # which needs jax, as only a task does

        return in_its_structure(task, tree, part)

    def _last_step(self, name: str) -> int | None:
        """The step at which a run ended, or None while it trains."""
        reached = int(self.analysis.final_step.sel(run=name))
        if self.summary["finished"] or reached == self.records[name].settings.get("steps"):
            return reached
        return None

    def _weights(self, name: str, step: int | None) -> Params:
        saved, last = self.snapshot_steps(name), self._last_step(name)
        if step is None:
            step = max(saved, default=0) if last is None else last
        if step not in saved and step != last:
            raise InputError(f"Run {name} has no such snapshot. Its steps are {saved}.")
        path = self._store.weights_file(name, step)
        try:
            return read_tree(path)
        except InputError:
            raise InputError(
                f"{path} is missing or damaged. Run the command that wrote the folder again, which "
                "rebuilds what it can."
            ) from None


def _recorded_fields(task: Task, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a task's own fields whose values a folder's record can give back."""
    fields = {}
    for name, field in own_fields(task).items():
        if name not in settings or name in run_fields(CUSTOM):
            continue
        value, kind = settings[name], type(getattr(task, field.name))
        if kind is tuple:  # it is recorded as text
            with contextlib.suppress(ValueError, SyntaxError):
                value = ast.literal_eval(value)
        if type(value) is kind:
            fields[field.name] = value
    return fields
