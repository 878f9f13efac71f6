"""From saved networks and their histories to the results in a folder."""

import functools
import hashlib
import importlib.metadata
import json
import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.labelled import first_step, join_runs
from repuniv_jax._core.task import GOAL_STEP, Task, Trained, goal_of
from repuniv_jax._core.training_settings import Placement
from repuniv_jax._core.variants import family_of
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._engine.planner import max_width, memory_budget
from repuniv_jax._report.arms import reporter_of
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.page import write_page
from repuniv_jax._results import Record, Results, index_of
from repuniv_jax._store.datasets import read_dataset, runs_table, write_csv, write_dataset
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.trees import read_tree, stack_trees

_LIBRARIES = ("repuniv_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


class Entry(NamedTuple):
    record: Record
    task: Task
    history: xr.Dataset  # of this run alone


class Analysing(NamedTuple):
    """How to go about the analyses that need the weights."""

    placement: Placement
    show: Callable[[str], None]


def write_results(
    folder: Folder, entries: Sequence[Entry], about: Mapping[str, Any], how: Analysing | None
) -> None:
    """Write the tables. Without `how`, they hold only what the recorded measures say."""
    batches = defaultdict(list)
    for entry in entries:
        batches[entry.record.arm, entry.task, entry.history.step.values.tobytes()].append(entry)
    arms = [(batch[0].task, len(batch)) for batch in batches.values()]
    mappers = make_mappers(arms, how) if how else [None] * len(arms)
    histories, analyses = [], []
    for batch, each_run in zip(batches.values(), mappers, strict=True):
        history = xr.concat([entry.history for entry in batch], "run")
        histories.append(history)
        analyses.append(_analyse(folder, batch[0].task, history, each_run))

    records = [entry.record for entry in entries]
    order = [record.run for record in records]
    found = join_runs(analyses).sel(run=order)
    identity = _identity(records)
    analysis = identity.merge(found.drop_vars(list(identity), errors="ignore"))
    scalars = [str(name) for name, x in analysis.items() if x.dims == ("run",)]
    first = [name for name in reporter_of(records[0].task).first_columns if name in scalars]
    columns = [*identity, *first, *scalars]
    if (goal := goal_of(entries[0].task)) and goal.column == GOAL_STEP:
        analysis.attrs["goal"] = goal.verb
    analysis.attrs["columns"] = " ".join(map(str, dict.fromkeys(columns)))
    if how:
        analysis.attrs["analysed"] = _digest(records)
    folder.write_summary({"finished": False, "versions": _versions(), **about})
    write_dataset(folder.metrics, join_runs(histories).sel(run=order))
    write_dataset(folder.analysis, analysis)
    write_csv(folder.runs, runs_table(analysis))


def finish(folder: Folder, home: Path) -> Findings:
    """Add the statistics and the report, and only then mark the folder as finished.

    `home` is where the results will be read, which a successor's report is named after.
    """
    results = Results(folder.path)
    results.folder = home
    findings = Findings.of(results)
    results.summary |= {"finished": True, "statistics": findings.as_json()}
    for path, table in _own_tables(folder, findings).items():
        write_csv(path, table)
    write_page([results], findings, folder.report)
    folder.write_summary(results.summary | {"checksums": folder.checksums()})
    return findings


def holds_analysis(folder: Folder, records: Sequence[Record]) -> bool:
    """Whether analysis.nc has the whole analysis of these runs, even if the summary is lost."""
    if not folder.analysis.exists():
        return False
    is_finished = folder.summary_if_whole().get("finished", False)
    return is_finished or read_dataset(folder.analysis).attrs.get("analysed") == _digest(records)


def complete(
    folder: Folder, entries: Callable[[], Sequence[Entry]], about: Mapping[str, Any]
) -> Findings:
    """Write whatever is missing beside a whole analysis, and leave the rest as it is."""
    files = folder.metrics, folder.runs, folder.report
    if folder.read_summary()["finished"] and all(path.exists() for path in files):
        findings = Findings.of(Results(folder.path))
        for path, table in _own_tables(folder, findings).items():
            if not path.exists():
                write_csv(path, table)
        return findings
    if not folder.metrics.exists():
        write_dataset(folder.metrics, join_runs([entry.history for entry in entries()]))
    if not folder.runs.exists():
        write_csv(folder.runs, runs_table(read_dataset(folder.analysis)))
    folder.write_summary({"versions": _versions(), **about} | folder.read_summary())
    return finish(folder, folder.path)


def make_mappers(arms: Sequence[tuple[Task, int]], how: Analysing) -> list[RunMapper]:
    """One for each arm's task and size. Arms of one family get one width, and share programs."""
    largest: dict[Task, int] = defaultdict(int)
    for task, runs in arms:
        largest[family_of(task)] = max(runs, largest[family_of(task)])
    budget = memory_budget(how.placement, jax.local_devices()[:1])

    def show(number: int, text: str) -> None:
        how.show(f"arm {number} of {len(arms)}: {text}" if len(arms) > 1 else text)

    widths = [max_width(how.placement, largest[family_of(task)]) for task, _ in arms]
    return [
        RunMapper(width, budget, functools.partial(show, number))
        for number, width in enumerate(widths, start=1)
    ]


def _own_tables(folder: Folder, findings: Findings) -> dict[Path, pd.DataFrame]:
    """A study's own files, each with the rows of all arms."""
    parts = defaultdict(list)
    for arm in findings.arms:
        for name, rows in arm.reporter.csv_files(arm).items():
            parts[folder.path / name].append(rows)
    return {path: pd.concat(rows, ignore_index=True) for path, rows in parts.items()}


def _analyse(
    folder: Folder, task: Task, history: xr.Dataset, each_run: RunMapper | None
) -> xr.Dataset:
    last = history.isel(step=-1, drop=True)
    found = last[[name for name, x in last.items() if x.dims == ("run",)]]
    is_sound = np.ones(history.sizes["run"], dtype=bool)
    if losses := [name for name in found if str(name).endswith("loss")]:
        is_sound &= _has_sound_losses(history[losses])
    if goal := goal_of(task):
        has_history = history.sizes["step"] > 1
        found[goal.column] = first_step(goal.is_met(history[goal.measure]) & has_history)
    if callable(summarise := getattr(task, "summarise", None)):
        found.update(_by_run(summarise(history), "summarise"))
    if each_run:
        trained = _trained(folder, history, each_run)
        for weights in jax.tree.leaves(trained.params):
            is_sound &= np.isfinite(weights).reshape(len(weights), -1).all(axis=1)
        if callable(analyse := getattr(task, "analyse", None)):
            found.update(_by_run(analyse(trained), "analyse"))
    steps = np.full(len(is_sound), int(history.step[-1]))
    found = found.assign(final_step=("run", steps), diverged=("run", ~is_sound))
    return found.assign_coords(run=history.run)


def _has_sound_losses(losses: xr.Dataset) -> np.ndarray:
    """A loss that was never a number does not apply to the run, unless that holds for all."""
    curves = losses.to_dataarray()
    is_finite = abs(curves.isel(step=-1)) < np.inf
    is_sound = (is_finite | curves.isnull().all("step")).all("variable")
    return (is_sound & is_finite.any("variable")).to_numpy()


def _by_run(found: object, method: str) -> xr.Dataset:
    if not isinstance(found, xr.Dataset) or any("run" not in x.dims for x in found.values()):
        raise InputError(
            f"A task's {method} returns an xarray Dataset whose variables have a run axis. "
            "repuniv_jax.study.labelled makes one from a dict."
        )
    return found


def _trained(folder: Folder, history: xr.Dataset, each_run: RunMapper) -> Trained:
    names = history.run.values.tolist()
    shared = set(history.step.values.tolist())
    steps = sorted(shared.intersection(*(folder.snapshot_steps(name) for name in names)))

    def snapshot(step: int) -> Any:
        return stack_trees([read_tree(folder.weights_file(name, step)) for name in names])

    data = stack_trees([read_tree(folder.data_file(name)) for name in names])
    return Trained(snapshot(int(history.step[-1])), data, history, steps, snapshot, each_run)


def _identity(records: Sequence[Record]) -> xr.Dataset:
    """The columns that say which run a row is."""
    swept = dict.fromkeys(name for record in records for name in record.swept)
    columns = {
        "seed": [np.nan if record.init_seed is None else record.init_seed for record in records],
        **{name: [record.swept.get(name, "") for record in records] for name in swept},
        "arm": [record.arm for record in records],
    }
    variables = {name: ("run", np.array(values)) for name, values in columns.items()}
    return xr.Dataset(variables, coords={"run": [record.run for record in records]})


def _digest(records: Sequence[Record]) -> str:
    return hashlib.sha256(json.dumps(index_of(records)).encode()).hexdigest()[:16]


@functools.cache
def _versions() -> dict[str, str]:
    def version(library: str) -> str:
        try:
            return importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:  # run from a checkout
            return "not installed"

    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
