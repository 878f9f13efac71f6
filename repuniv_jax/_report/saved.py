"""A sweep folder, opened for reading."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from repuniv_jax._config.registry import CUSTOM, make_task
from repuniv_jax._config.values import from_plain
from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.task import Data, Params
from repuniv_jax._core.weight_files import read_tree, stack_trees
from repuniv_jax._store.datasets import read_dataset, runs_table
from repuniv_jax._store.folder import Folder, Record

Runs: TypeAlias = str | int | Sequence[str | int] | np.ndarray | pd.Series | None
"""One run by name or row, a list of them, a boolean for each run, or None for all."""


class SavedSweep:
    """What a folder holds: its tables, and the networks behind them. It is all that a report reads.

    Attributes:
        folder: where they are.
        config: config.yaml.
        summary: summary.json.
        metrics: metrics.nc, the measures by run and step.
        analysis: analysis.nc, everything found about each run.
        runs: the table in runs.csv.
        records: networks/index.json, with each run's seeds and settings by its name.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).expanduser()
        self._store = Folder(self.folder).readable
        self.summary = self._store.read_summary()
        self.config = self._store.read_config()
        self.analysis = read_dataset(self._store.analysis)
        self.metrics = read_dataset(self._store.metrics)
        self.runs: pd.DataFrame = runs_table(self.analysis)
        self.records = {record.run: record for record in self._store.records()}

    def __repr__(self) -> str:
        return f"<Results of {len(self.runs)} runs in {self.folder}>"

    def params(self, run: Runs = None, step: int | None = None) -> Params:
        """One run's weights, or several runs' stacked: the last, or at one of `snapshot_steps`."""
        return self._read(run, functools.partial(self._weights, step=step))

    def data(self, run: Runs = None) -> Data:
        """One run's data, such as its `train_mask`, or several runs' stacked."""
        return self._read(run, lambda name: self._tree(self._store.data_file(name)))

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

        For a subclass of a study's task, it is of the study's own class. For any other task from
        Python it raises an `InputError`, since a folder holds no code.
        """
        record = self._record(run)
        if record.task == CUSTOM:
            raise InputError(f"{self.folder} was trained on a task from Python. Use that object.")
        return make_task(record.task, from_plain(record.settings, self._store.path))

    def _record(self, run: str | int) -> Record:
        names = self.runs.run
        if isinstance(run, int | np.integer) and -len(names) <= run < len(names):
            return self.records[names.iloc[run]]
        if run not in self.records:
            raise InputError(f"{self.folder} has no run '{run}'. {suggest(str(run), names)}")
        return self.records[str(run)]

    def _names(self, run: Runs) -> list[str]:
        if run is None:
            return list(self.runs.run)
        chosen: Any = [run] if np.isscalar(run) else run
        if len(chosen) and pd.api.types.infer_dtype(list(chosen)) == "boolean":
            if len(chosen) != len(self.runs):
                raise InputError(f"Give a boolean for each of the {len(self.runs)} runs.")
            return list(
                self.runs.run[pd.array(list(chosen), "boolean").to_numpy(bool, na_value=False)]
            )
        return [self._record(one).run for one in chosen]

    def _read(self, run: Runs, read: Any) -> Any:
        if not (trees := [read(name) for name in self._names(run)]):
            raise InputError("No run is selected. Give at least one.")
        try:
            return trees[0] if np.isscalar(run) else stack_trees(trees)
        except (ValueError, KeyError, IndexError):
            raise InputError(
                "These runs do not stack: their shapes differ. Ask for one run, or for the list "
                "of one arm's runs."
            ) from None

    def _last_step(self, name: str) -> int | None:
        """The step at which a run ended, or None while it trains."""
        reached = int(self.analysis.final_step.sel(run=name))
        has_ended = self.summary["finished"] or reached == self.records[name].settings.get("steps")
        return reached if has_ended else None

    def _weights(self, name: str, step: int | None) -> Params:
        saved, last = self.snapshot_steps(name), self._last_step(name)
        if step is None:
            step = max(saved, default=0) if last is None else last
        if step not in saved and step != last:
            raise InputError(f"Run {name} has no such snapshot. Its steps are {saved}.")
        return self._tree(self._store.weights_file(name, step))

    def _tree(self, path: Path) -> Params:
        try:
            return read_tree(path)
        except InputError:
            raise InputError(
                f"{path} is missing or damaged. Run the command that wrote the folder again, which "
                "rebuilds what it can."
            ) from None
