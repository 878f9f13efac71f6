"""A sweep folder, opened for reading."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._config.registry import CUSTOM, study_or_none
from repuniv_jax._config.task_fields import make_task
from repuniv_jax._config.values import from_plain
from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.labelled import join_runs, labelled
from repuniv_jax._core.study import imported
from repuniv_jax._core.task import Data, Measure, Params, axes_of
from repuniv_jax._core.weight_files import STATE_DICT_SUFFIXES, write_state_dict
from repuniv_jax._store import succession
from repuniv_jax._store.datasets import read_dataset, runs_table
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.trees import read_tree, stack_trees, write_tree

Runs = str | int | Sequence[str | int] | None
"""One run by name or row, a list of them, or None for all."""


@dataclass(frozen=True)
class Record:
    """What a folder knows about one run. Imported networks have no seeds."""

    run: str
    arm: str
    task: str
    init_seed: int | None
    split_seed: int | None
    settings: dict[str, Any]
    swept: dict[str, Any]


def load(folder: Path | str) -> "Results":
    """Open the folder of a sweep or an analysis, also while it is still being written."""
    return Results(folder)


class Results:
    """Saved results, and the networks behind them.

    Attributes:
        folder: where they are.
        config: config.yaml.
        summary: summary.json.
        metrics: metrics.nc, the measures by run and step.
        analysis: analysis.nc, everything found about each run.
        runs: the table in runs.csv.
    """

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).expanduser()
        self._store = succession.current(Folder(self.folder))
        self.summary = self._store.read_summary()
        self.config = self._store.read_config()
        self.analysis = read_dataset(self._store.analysis)
        self.metrics = read_dataset(self._store.metrics)
        self.runs: pd.DataFrame = runs_table(self.analysis)
        try:
            index = [Record(**record) for record in self._store.read_index()]
        except TypeError:
            raise InputError(f"{self._store.index} is damaged. Run the sweep again.") from None
        self._records = {record.run: record for record in index}

    def __repr__(self) -> str:
        return f"<Results of {len(self.runs)} runs in {self.folder}>"

    def select(self, runs: Runs | np.ndarray | pd.Series = None, /, **columns: Any) -> "Results":
        """Narrow these results to some runs, for any figure or statistic. Nothing is written.

        Args:
            runs: A run's name or row, a list of them, or a boolean for each run.
            **columns: For any columns of `runs`, the value to keep, or a list of values.

        Returns:
            The results of the runs that meet every condition, with their own statistics.

        Example:
            >>> from repuniv_jax import run_sweep
            >>> results = run_sweep(group="S3", seeds=2, steps=20, analysis=False, verbose=False)
            >>> results.select(seed=1).runs.run.tolist()
            ['seed1']
        """
        # Statistics are a layer above, and only this needs them.
        from repuniv_jax._report.findings import statistics_of

        is_kept = self._mask(runs)
        for name, wanted in columns.items():
            if name not in self.runs:
                raise InputError(f"There is no column '{name}'. {suggest(name, self.runs)}")
            is_kept = is_kept & self.runs[name].isin(np.atleast_1d(wanted)).to_numpy()
        if not is_kept.any():
            present = [f"{name} is one of {self.runs[name].unique().tolist()}" for name in columns]
            raise InputError(f"No run is selected. {shorten('; '.join(present), 200)}".strip())
        selected, names = copy.copy(self), list(self.runs.run[is_kept])
        selected.runs = self.runs[is_kept].reset_index(drop=True)
        selected.analysis = self.analysis.sel(run=names)
        selected.metrics = self.metrics.sel(run=names).dropna("step", how="all")
        selected._records = {name: self._records[name] for name in names}
        if "statistics" in self.summary:
            selected.summary = self.summary | {"statistics": statistics_of(selected)}
        return selected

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

    def measure(self, measure: Measure, run: Runs = None) -> xr.Dataset:
        """Apply a JAX function of one network's `(params, data)` to every saved snapshot.

        The function returns arrays by name, and the result has them by run and step.
        """
        import jax

        compiled, datasets = jax.jit(measure), []
        for name in self._names(run):
            steps, data = self.snapshot_steps(name), self.data(name)
            with jax.default_matmul_precision("highest"):
                curves = stack_trees([compiled(self.params(name, step), data) for step in steps])
            task = self.task(name) if study_or_none(self._record(name).task) else None
            axes = {"step": steps, **axes_of(task)}
            datasets.append(labelled(curves, ["step"], axes).expand_dims(run=[name]))
        return join_runs(datasets)

    def export(self, run: str | int, path: Path | str) -> None:
        """Write a network in a form that `analyze` reads, if its study has one.

        A path that ends in `.pt`, `.pth` or `.safetensors` gets a state dict, and any other an
        `.npz`. A transformer's `.pt` holds a `model` and a `config` for TransformerLens.
        """
        study = study_or_none(self._record(run).task)
        if study is None or study.export_network is None:
            raise InputError("This run's study has no exchange format. Use params(run).")
        path, network = Path(path), (self.task(run), self.params(run), self.data(run))
        if path.suffix not in STATE_DICT_SUFFIXES:
            write_tree(path, imported(study.export_network)(*network))
        elif study.export_state_dict:
            write_state_dict(path, *imported(study.export_state_dict)(*network))
        else:
            raise InputError("This run's study writes no state dict. End the path in .npz.")

    def _record(self, run: str | int) -> Record:
        names = self.runs.run
        if isinstance(run, int | np.integer) and -len(names) <= run < len(names):
            return self._records[names.iloc[run]]
        if run not in self._records:
            raise InputError(f"{self.folder} has no run '{run}'. {suggest(str(run), names)}")
        return self._records[str(run)]

    def _mask(self, runs: Any) -> np.ndarray:
        if np.ndim(runs) != 1 or not pd.api.types.is_bool_dtype(pd.Series(runs)):
            return self.runs.run.isin(self._names(runs)).to_numpy()
        if len(runs) != len(self.runs):
            raise InputError(f"Give a boolean for each of the {len(self.runs)} runs.")
        return pd.Series(runs).to_numpy(bool, na_value=False)

    def _names(self, run: Runs) -> list[str]:
        if run is None:
            return list(self.runs.run)
        chosen: Any = [run] if np.isscalar(run) else run
        return [self._record(one).run for one in chosen]

    def _read(self, run: Runs, read: Any) -> Any:
        trees = [read(name) for name in self._names(run)]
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
        has_ended = self.summary["finished"] or reached == self._records[name].settings.get("steps")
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


def index_of(records: Sequence[Record]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(record) for record in records]
