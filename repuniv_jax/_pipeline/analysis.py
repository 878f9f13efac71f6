"""From saved networks and their histories to the tables, the statistics and the report."""

import functools
import hashlib
import importlib.metadata
import platform
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._config.declared import Placement
from repuniv_jax._config.registry import BUILT_IN, find_study, imported
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.task import GOAL_STEP, Task, axes_of, goal_of
from repuniv_jax._core.variants import family_of
from repuniv_jax._core.weight_files import read_tree, stack_trees
from repuniv_jax._device.mapping import RunMapper, Trained
from repuniv_jax._engine.stacks import Stack
from repuniv_jax._engine.trainer import max_width, memory_budget
from repuniv_jax._pipeline.across_runs import Analysed, across_runs
from repuniv_jax._pipeline.display import Display
from repuniv_jax._report.arms import reporter_of
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.page import write_page
from repuniv_jax._report.saved import in_its_structure
from repuniv_jax._report.terminal import closing_text
from repuniv_jax._results import Results
from repuniv_jax._store.datasets import (
    by_run,
    first_step,
    join_runs,
    labelled,
    read_dataset,
    runs_table,
    write_csv,
    write_dataset,
)
from repuniv_jax._store.folder import Folder, Record, index_text
from repuniv_jax._store.writing import complete_replacement

History = tuple[Task, xr.Dataset]
"""A task, and what was measured of one or more of its runs."""

_LIBRARIES = ("repuniv_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


def analyse(
    stacks: Sequence[Stack], config: SweepConfig, folder: Folder, display: Display, *, anew: bool
) -> None:
    """Write the tables. An analysis that is whole and up to date stays as it is."""
    has_analysis = holds_analysis(folder, config.records)
    if has_analysis and not anew and not _has_own_analysis(config):
        if not folder.metrics.exists():
            write_dataset(folder.metrics, _metrics(histories_of(stacks), config.records))
        if not folder.runs.exists():
            write_csv(folder.runs, runs_table(read_dataset(folder.analysis)))
    elif has_analysis or config.invocation.analysis:
        display.say("Analysing the trained networks.")
        with display.activity() as show:
            write_tables(folder, histories_of(stacks), config.invocation, show)
    elif not anew:  # else training has just written them
        write_tables(folder, histories_of(stacks))


def write_report(
    folder: Folder, home: Folder, display: Display, task: Task | None = None
) -> Results:
    """Add the statistics and the page, and only then mark the folder as finished.

    `folder` is `home`, or else its in-progress folder, which then replaces it.
    """
    if not holds_analysis(folder, folder.records()):
        display.say(
            f"Trained: {folder.runs} and {folder.metrics} are ready. For the analysis and the "
            "report, run the same command without analysis=false."
        )
        return Results(folder.path, task)
    results, checksums = Results(folder.path), folder.checksums()
    results.folder, summary = home.path, results.summary
    is_whole = (
        summary["finished"] and checksums.items() <= summary.get("checksums", checksums).items()
    )
    with display.activity() as show:
        show("statistics and the report")
        findings = Findings.of(results)
        own_tables = _own_tables(folder, findings)
        for path, table in own_tables.items():
            if not (is_whole and path.exists()):
                write_csv(path, table)
        if not (is_whole and folder.report.exists()):
            summary |= {"finished": True, "statistics": findings.as_json()}
            write_page([results], findings, folder.report)
            summary["checksums"] = folder.checksums(own_tables)
            folder.write_summary({"versions": _versions(), **summary})
    complete_replacement(home)
    display.say(f"\n{closing_text(findings)}\n\nReport: {home.report}")
    return Results(home.path, task)


def histories_of(stacks: Sequence[Stack]) -> list[History]:
    histories = []
    for stack in stacks:
        axes = {"run": [run.name for run in stack.runs], "step": stack.measured_steps}
        history = labelled(stack.curves, ["run", "step"], axes | axes_of(stack.learner.task))
        for row, (task, last) in enumerate(zip(stack.tasks, stack.reached, strict=True)):
            histories.append((task, history.isel(run=[row]).sel(step=slice(last))))
    return histories


def write_tables(
    folder: Folder,
    histories: Sequence[History],
    placement: Placement | None = None,
    show: Callable[[str], None] = lambda _: None,
) -> None:
    """Without a `placement` no weights are analysed, so they hold only what the measures say."""
    records = folder.records()
    batches = _batches(folder, histories, records)
    sizes = [(task, history.sizes["run"]) for task, history in batches]
    mappers = make_mappers(sizes, placement, show) if placement else [None] * len(batches)
    analyses = [_analyse(folder, *batch, x) for batch, x in zip(batches, mappers, strict=True)]

    identity = _identity(records)
    found = join_runs(analyses).sel(run=identity.run)
    analysed = [Analysed(*x, y, z) for x, y, z in zip(batches, analyses, mappers, strict=True) if z]
    for compared in across_runs(folder, analysed, show) if placement else ():
        found = found.merge(compared, join="left", compat="no_conflicts")
    analysis = identity.merge(found.drop_vars(list(identity), errors="ignore"))
    scalars = [str(name) for name, x in analysis.items() if x.dims == ("run",)]
    first = [name for name in reporter_of(records[0].task).first_columns if name in scalars]
    if (goal := goal_of(batches[0][0])) and goal.column == GOAL_STEP:
        rule = {
            "goal_measure": goal.measure,
            "goal_level": goal.level,
            "goal_falls": int(goal.falling),
        }
        analysis.attrs |= {"goal": goal.verb, **rule}
    analysis.attrs["columns"] = " ".join(map(str, dict.fromkeys([*identity, *first, *scalars])))
    if placement:
        analysis.attrs["analysed"] = _digest(records)
    folder.keep_edits([folder.runs])
    folder.write_summary({"finished": False, "versions": _versions(), "checksums": {}})
    try:
        write_dataset(folder.metrics, _metrics(batches, records))
        write_csv(folder.runs, runs_table(analysis))
        write_dataset(folder.analysis, analysis)  # last, since it vouches for the other two
    finally:  # a table that could not be replaced must not pass for an edited one
        folder.write_summary({"checksums": folder.checksums()})


def holds_analysis(folder: Folder, records: Sequence[Record]) -> bool:
    """Whether analysis.nc has the whole analysis of these runs, even if the summary is lost."""
    if not folder.analysis.exists():
        return False
    is_finished = folder.summary_if_whole().get("finished", False)
    return is_finished or read_dataset(folder.analysis).attrs.get("analysed") == _digest(records)


def make_mappers(
    arms: Sequence[tuple[Task, int]], placement: Placement, show: Callable[[str], None]
) -> list[RunMapper]:
    """One for each arm's task and size. Arms of one family get one width, and share programs."""
    largest: dict[Task, int] = defaultdict(int)
    for task, runs in arms:
        largest[family_of(task)] = max(runs, largest[family_of(task)])
    budget = memory_budget(placement, jax.local_devices()[:1])

    def show_arm(number: int, text: str) -> None:
        show(f"batch {number} of {len(arms)}: {text}" if len(arms) > 1 else text)

    widths = [max_width(placement, largest[family_of(task)]) for task, _ in arms]
    return [
        RunMapper(width, budget, functools.partial(show_arm, number))
        for number, width in enumerate(widths, start=1)
    ]


def _batches(
    folder: Folder, histories: Sequence[History], records: Sequence[Record]
) -> list[History]:
    """The runs of an arm are analysed together, as far as they were saved at the same steps."""
    of_run = {history.run.item(): (task, history) for task, history in histories}
    alike = defaultdict(list)
    for record in records:
        task, history = of_run[record.run]
        snapshots = tuple(folder.snapshot_steps(record.run))
        alike[task, record.arm, history.step.values.tobytes(), snapshots].append(history)
    return [(task, xr.concat(batch, "run")) for (task, *_), batch in alike.items()]


def _metrics(histories: Sequence[History], records: Sequence[Record]) -> xr.Dataset:
    return join_runs([history for _, history in histories]).sel(run=[x.run for x in records])


def _has_own_analysis(config: SweepConfig) -> bool:
    """Whether the analysis runs code that is not ours, of which no fingerprint can be taken."""
    task = config.make_task(config.runs[0])
    is_ours = config.study in BUILT_IN and type(task) is imported(find_study(config.study).task)
    return not is_ours and any(
        hasattr(task, x) for x in ("goal", "summarise", "analyse", "forward")
    )


def _own_tables(folder: Folder, findings: Findings) -> dict[Path, pd.DataFrame]:
    """A study's own files, each with the rows of all arms."""
    parts = defaultdict(list)
    for arm in findings.arms:
        for name, rows in arm.reporter.csv_files(arm).items():
            parts[folder.path / name].append(rows)
    return {path: pd.concat(rows, ignore_index=True) for path, rows in parts.items()}


def _analyse(
    folder: Folder, task: Any, history: xr.Dataset, each_run: RunMapper | None
) -> xr.Dataset:
    last = history.isel(step=-1, drop=True)
    found = last[[name for name, x in last.items() if x.dims == ("run",)]]
    is_sound = np.ones(history.sizes["run"], dtype=bool)
    if losses := [name for name in found if str(name).endswith("loss")]:
        is_sound &= _has_sound_losses(history[losses])
    if goal := goal_of(task):
        has_history = history.sizes["step"] > 1
        found[goal.column] = first_step(goal.is_met(history[goal.measure]) & has_history)
    if hasattr(task, "summarise"):
        found.update(by_run(task.summarise(history), "summarise"))
    if each_run:
        trained = _trained(folder, task, history, each_run)
        for weights in jax.tree.leaves(trained.params):
            is_sound &= np.isfinite(weights).reshape(len(weights), -1).all(axis=1)
        if hasattr(task, "analyse"):
            found.update(by_run(task.analyse(trained), "analyse"))
    steps = np.full(len(is_sound), int(history.step[-1]))
    found = found.assign(final_step=("run", steps), diverged=("run", ~is_sound))
    return found.assign_coords(run=history.run)


def _has_sound_losses(losses: xr.Dataset) -> np.ndarray:
    """A loss that was never a number does not apply to the run, unless that holds for all."""
    curves = losses.to_dataarray()
    is_finite = abs(curves.isel(step=-1)) < np.inf
    is_sound = (is_finite | curves.isnull().all("step")).all("variable")
    return (is_sound & is_finite.any("variable")).to_numpy()


def _trained(folder: Folder, task: Task, history: xr.Dataset, each_run: RunMapper) -> Trained:
    names = history.run.values.tolist()
    steps = [step for step in folder.snapshot_steps(names[0]) if step in history.step]

    def snapshot(step: int) -> Any:
        weights = stack_trees([read_tree(folder.weights_file(name, step)) for name in names])
        return in_its_structure(task, weights, "weights")

    data = in_its_structure(task, stack_trees(folder.read_data(names)), "data")
    return Trained(snapshot(int(history.step[-1])), data, history, steps, snapshot, each_run)


def _identity(records: Sequence[Record]) -> xr.Dataset:
    """The columns that say which run a row is."""
    swept = dict.fromkeys(name for record in records for name in record.swept)
    columns = {
        "seed": [np.nan if record.init_seed is None else record.init_seed for record in records],
        **{name: [record.swept.get(name, "") for record in records] for name in swept},
        "arm": [record.arm for record in records],
    }
    variables = {name: ("run", _column(values)) for name, values in columns.items()}
    return xr.Dataset(variables, coords={"run": [record.run for record in records]})


def _column(values: list[Any]) -> np.ndarray:
    """Among numbers, a setting that is unset is a gap, so that the column stays numeric."""
    others = [x for x in values if x not in ("none", "")]
    is_numeric = others and not any(isinstance(x, str | bool) for x in others)
    return np.array([np.nan if is_numeric and isinstance(x, str) else x for x in values])


def _digest(records: Sequence[Record]) -> str:
    return hashlib.sha256(index_text(records).encode()).hexdigest()[:16]


@functools.cache
def _versions() -> dict[str, str]:
    def version(library: str) -> str:
        try:
            return importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:  # run from a checkout
            return "not installed"

    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
