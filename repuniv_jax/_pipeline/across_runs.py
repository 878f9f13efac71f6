"""The part of the analysis that sets runs beside each other, wherever each of them ended."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import xarray as xr

from repuniv_jax._core.task import Params, goal_of
from repuniv_jax._core.trees import in_its_structure
from repuniv_jax._core.weight_files import read_tree, stack_trees
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.comparing import Saved, compare_runs
from repuniv_jax._similarity.probing import can_compare
from repuniv_jax._store.datasets import by_run, join_runs
from repuniv_jax._store.folder import Folder, Record


class Analysed(NamedTuple):
    """Some runs of one arm, which were measured at the same steps."""

    task: Any
    history: xr.Dataset
    analysis: xr.Dataset
    each_run: RunMapper


def across_runs(
    folder: Folder, batches: Sequence[Analysed], show: Callable[[str], None]
) -> list[xr.Dataset]:
    records, found = folder.records(), []
    batch_of = {run: batch for batch in batches for run in batch.history.run.values}
    if hasattr(batches[0].task, "compare"):
        arms = defaultdict(list)
        for record in records:
            arms[batch_of[record.run].task, record.arm].append(record)
        found.append(join_runs([_within_arm(folder, own, batch_of) for own in arms.values()]))
    if can_compare(batches[0].task):
        widest = max((batch.each_run for batch in batches), key=lambda x: x.max_width)
        runs = [_saved(folder, record, batch_of[record.run]) for record in records]
        found.append(compare_runs(runs, dataclasses.replace(widest, show=show)))
    return found


def _within_arm(
    folder: Folder, records: Sequence[Record], batch_of: dict[str, Analysed]
) -> xr.Dataset:
    """The task's own comparison, of one run from each seed."""
    firsts: dict[Any, str] = {}
    for record in records:
        firsts.setdefault(record.run if record.init_seed is None else record.seeds, record.run)
    names, (task, *_, each_run) = list(firsts.values()), batch_of[records[0].run]
    parts = {id(batch_of[name]): batch_of[name].analysis for name in names}
    analysis = join_runs(list(parts.values())).sel(run=names)
    ends = zip(names, analysis.final_step.values, strict=True)
    weights = stack_trees([read_tree(folder.weights_file(name, step)) for name, step in ends])
    compared = task.compare(in_its_structure(task, weights, "weights"), analysis, each_run)
    return by_run(compared, "compare").assign_coords(run=names)


def _saved(folder: Folder, record: Record, batch: Analysed) -> Saved:
    task, history, goal = batch.task, batch.history.sel(run=record.run), goal_of(batch.task)
    has_succeeded = not goal or bool(goal.is_met(history[goal.measure][-1]))
    steps = [step for step in folder.snapshot_steps(record.run) if step in history.indexes["step"]]

    def weights(step: int) -> Params:
        return in_its_structure(task, read_tree(folder.weights_file(record.run, step)), "weights")

    return Saved(record.run, record.arm, record.seeds, task, has_succeeded, steps, weights)
