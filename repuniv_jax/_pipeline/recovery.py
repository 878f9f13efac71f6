"""Finding what a folder has lost, and rebuilding what can be rebuilt."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.numerics import take
from repuniv_jax._core.task import Task, axes_of
from repuniv_jax._device.mapping import compute
from repuniv_jax._engine.learner import Learner, Start, State
from repuniv_jax._pipeline.cohorts import Cohort
from repuniv_jax._store.datasets import read_dataset
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.trees import Tree, read_tree, write_tree

_MOST_FILES_NAMED = 3
_SET_ASIDE = ".damaged"


def set_aside_damaged(folder: Folder) -> list[str]:
    """Rename the results that are not as they were written. Returns a notice, if there are any."""
    recorded, present = folder.summary_if_whole().get("checksums", {}), folder.checksums()
    damaged = [folder.path / x for x in present if recorded.get(x, present[x]) != present[x]]
    checks: dict[Path, Callable[[Path], bool]] = {
        folder.metrics: lambda path: _opens(read_dataset, path),
        folder.analysis: lambda path: _opens(read_dataset, path),
        folder.runs: lambda path: path.read_bytes().endswith(b"\n"),
        folder.report: lambda path: path.read_bytes().rstrip().endswith(b"</html>"),
    }
    damaged += [x for x, is_whole in checks.items() if x.is_file() and not is_whole(x)]
    for path in set(damaged):
        _set_aside(path)
    notice = f"Changed or damaged, so renamed to end in {_SET_ASIDE} and written anew"
    return _notice(notice, sorted(set(damaged)), folder)


def mend_networks(folder: Folder, cohorts: Sequence[Cohort]) -> list[str]:
    """Make the networks' files agree with a checkpoint's cohorts. Returns notices."""
    rebuilt, lost = list[Path](), list[Path]()
    for cohort in cohorts:
        for row in range(len(cohort.runs)):
            files = _files_of(folder, cohort, row)
            for path in [path for path in files if not _opens(read_tree, path)]:
                if path.exists():
                    _set_aside(path)
                if contents := files[path]:
                    write_tree(path, contents())
                (rebuilt if contents else lost).append(path)
    return [
        *_notice("Missing or damaged, and rebuilt", rebuilt, folder),
        *_notice("Missing or damaged, so a new analysis goes without these steps", lost, folder),
    ]


def drop_unplanned_snapshots(folder: Folder, cohort: Cohort) -> None:
    """Remove what was saved past the checkpoint, on the way to another number of steps."""
    for run in cohort.runs:
        for step in folder.snapshot_steps(run.name):
            if step > cohort.step and step not in cohort.schedule.snapshots:
                folder.weights_file(run.name, step).unlink()


def has_weights(folder: Folder, run: str, step: int) -> bool:
    return _opens(read_tree, folder.weights_file(run, step))


def saved_history(
    metrics: xr.Dataset, run: str, task: Task, measured_at: Sequence[int] = ()
) -> xr.Dataset:
    """One run's measures, without the gaps that other runs' steps and labels leave in a folder.

    A run that diverged may have nothing but NaN at a step, so `measured_at` names steps to keep.
    """
    history = metrics.sel(run=[run])
    steps = sorted({*history.dropna("step", how="all").step.values.tolist(), *measured_at})
    own_labels = {axis: x for axis, x in axes_of(task).items() if axis in history.dims}
    return history.sel({"step": steps, **own_labels})


def _files_of(folder: Folder, cohort: Cohort, row: int) -> dict[Path, Callable[[], Tree] | None]:
    """The files that one run should have, each with a way to its contents if there is one."""
    name = cohort.runs[row].name

    def initial() -> Any:
        return compute(_initial, cohort.learner, take(cohort.stack.starts, row))

    def latest() -> Any:
        return take(cohort.state, row) if cohort.state else initial()

    steps = {*cohort.snapshot_steps, *cohort.schedule.snapshots[-1:], *folder.snapshot_steps(name)}
    files: dict[Path, Callable[[], Tree] | None] = {
        folder.weights_file(name, step): None for step in sorted(steps) if step <= cohort.step
    }
    if cohort.state and (last := folder.weights_file(name, cohort.step)) in files:
        files[last] = lambda: latest().params
    files[folder.weights_file(name, 0)] = lambda: initial().params
    files[folder.data_file(name)] = lambda: latest().data
    return files


def _initial(learner: Learner, start: Start) -> State:
    return learner.unpacked(learner.init(start))


def _opens(read: Callable[[Path], object], path: Path) -> bool:
    try:
        read(path)
    except InputError:
        return False
    return True


def _set_aside(path: Path) -> None:
    path.replace(path.with_name(path.name + _SET_ASIDE))


def _notice(what: str, paths: Sequence[Path], folder: Folder) -> list[str]:
    names = ", ".join(str(path.relative_to(folder.path)) for path in paths[:_MOST_FILES_NAMED])
    more = len(paths) - _MOST_FILES_NAMED
    return [f"{what}: {names}{f' and {more} more' if more > 0 else ''}."] if paths else []
