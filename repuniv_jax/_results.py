"""What `load` and `run_sweep` return."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._config.registry import imported, study_or_none
from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.optional_parts import axes_of
from repuniv_jax._core.task import Measure, Task
from repuniv_jax._core.weight_files import (
    STATE_DICT_SUFFIXES,
    stack_trees,
    write_state_dict,
    write_tree,
)
from repuniv_jax._report.findings import Findings
from repuniv_jax._saved import Runs, SavedSweep
from repuniv_jax._store.datasets import join_runs, labelled


def load(folder: Path | str, task: Task | None = None) -> "Results":
    """Open the folder of a sweep or an analysis, also while it is still being written.

    If it was trained on a task from Python, give that `task` to get the weights back in their own
    structure, such as an nnx State. Without it they are nested dicts.
    """
    return Results(folder, task)


class Results(SavedSweep):
    """Saved results, and the networks behind them.

    Attributes:
        folder: where they are.
        config: config.yaml.
        summary: summary.json.
        metrics: metrics.nc, the measures by run and step.
        analysis: analysis.nc, everything found about each run.
        runs: the table in runs.csv.
        records: networks/index.json, with each run's seeds and settings by its name.
    """

    def select(self, runs: Runs = None, /, **columns: Any) -> "Results":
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
        is_kept = self.runs.run.isin(self._names(runs)).to_numpy()
        for name, wanted in columns.items():
            if name not in self.runs:
                raise InputError(f"There is no column '{name}'. {suggest(name, self.runs)}")
            column, values = self.runs[name], pd.Series(np.atleast_1d(wanted).tolist())
            is_unset = column.isna() & (values.isna() | (values == "none")).any()
            is_kept = is_kept & (column.isin(values) | is_unset).to_numpy()
        if not is_kept.any():
            present = [f"{name} is one of {self.runs[name].unique().tolist()}" for name in columns]
            raise InputError(f"No run is selected. {shorten('; '.join(present), 200)}".strip())
        selected, names = copy.copy(self), list(self.runs.run[is_kept])
        selected.runs = self.runs[is_kept].reset_index(drop=True)
        selected.analysis = self.analysis.sel(run=names)
        selected.metrics = self.metrics.sel(run=names).dropna("step", how="all")
        selected.records = {name: self.records[name] for name in names}
        if "statistics" in self.summary:
            selected.summary = self.summary | {"statistics": Findings.of(selected).as_json()}
        return selected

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
            axes: dict[str, Sequence[Any]] = {"step": steps}
            if study_or_none(self._record(name).task):
                axes |= axes_of(self.task(name))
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
