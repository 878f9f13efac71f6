"""Runs as the analysis meets them: their weights are read only when they are needed."""

import functools
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import Bool

from repuniv_jax._config.declared import FRESH
from repuniv_jax._core.task import Data, Params
from repuniv_jax._core.trees import in_its_structure
from repuniv_jax._core.weight_files import read_tree
from repuniv_jax._device.mapping import RunMapper, Trained, compute
from repuniv_jax._store.folder import Folder, Record
from repuniv_jax.stats._shared import representatives


class SavedRun(NamedTuple):
    record: Record
    task: Any
    history: xr.Dataset  # with a `run` axis of length 1
    snapshots: Mapping[int, Callable[[], Params]]  # by step, in order
    is_copy: bool = False

    @property
    def name(self) -> str:
        return self.record.run

    def weights(self, step: float = np.inf) -> Params:
        """As they last were by that step."""
        return self.snapshots[max(saved for saved in self.snapshots if saved <= step)]()

    def untrained(self) -> Params:
        """Its own start, or a fresh draw where that is unknown, was given, or is all there is."""
        is_fresh = self.record.settings.get("init", FRESH) == FRESH
        if is_fresh and 0 in self.snapshots and len(self.snapshots) > 1:
            return self.weights(0)
        # By name, so that it does not depend on which other networks are analysed.
        return compute(_fresh_weights, self.task, np.uint32(zlib.crc32(self.name.encode())))


class Cohort(NamedTuple):
    """Runs of one arm that were measured and saved at the same steps, and so go together."""

    task: Any
    runs: Sequence[SavedRun]
    history: xr.Dataset

    @classmethod
    def of(cls, runs: Sequence[SavedRun]) -> "Cohort":
        return cls(runs[0].task, runs, xr.concat([run.history for run in runs], "run"))

    def with_copies(self, names: Collection[str]) -> "Cohort":
        return self._replace(runs=[run._replace(is_copy=run.name in names) for run in self.runs])

    def trained(self, data: Data, each_run: RunMapper) -> Trained:
        def snapshot(step: int) -> Params:
            return stacked(run.snapshots[step]() for run in self.runs)

        def untrained() -> Params:
            return stacked(run.untrained() for run in self.runs)

        final = stacked(run.weights() for run in self.runs)
        steps = list(self.runs[0].snapshots)
        return Trained(final, data, self.history, steps, snapshot, each_run, untrained)


def saved_run(folder: Folder, record: Record, task: Any, history: xr.Dataset) -> SavedRun:
    def read(step: int) -> Params:
        return in_its_structure(task, read_tree(folder.weights_file(record.run, step)), "weights")

    measured = history.indexes["step"]
    steps = [step for step in folder.snapshot_steps(record.run) if step in measured]
    return SavedRun(record, task, history, {step: functools.partial(read, step) for step in steps})


def are_independent(runs: Sequence[SavedRun]) -> Bool[np.ndarray, "runs"]:
    """A copy is not. Of the other runs that share a seed, only the first is."""
    rows = np.flatnonzero([not run.is_copy for run in runs])
    seeds = zip(*(runs[row].record.seeds for row in rows.tolist()), strict=True)
    return np.isin(np.arange(len(runs)), rows[representatives(*seeds)])


def stacked(weights: Iterable[Params]) -> Params:
    return jax.tree.map(lambda *by_run: np.stack(by_run), *weights)


def _fresh_weights(task: Any, number: jax.Array) -> Params:
    return task.init(*jax.random.split(jax.random.key(number)))[0]
