"""From saved networks and their histories to the tables."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import platform
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from repuniv_jax._config.analyses import ANALYSES, COMPARISONS, LEFT_OUT, MECHANISM, analyses_of
from repuniv_jax._config.declared import Placement
from repuniv_jax._config.registry import BUILT_IN, find_study, imported
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.numerics import on_cpu
from repuniv_jax._core.optional_parts import Use, axes_of, goal_of, has_part, has_parts_for
from repuniv_jax._core.task import GOAL_STEP, Goal, Task, is_built_in
from repuniv_jax._core.trees import in_its_structure
from repuniv_jax._core.variants import family_of
from repuniv_jax._core.weight_files import stack_trees
from repuniv_jax._device.cores import in_threads, one_thread_for_blas
from repuniv_jax._device.mapping import RunMapper, Trained
from repuniv_jax._device.waves import max_width, memory_budget, usable_cores
from repuniv_jax._engine.stacks import Stack
from repuniv_jax._pipeline.across_runs import compare_sweep, threads_for
from repuniv_jax._pipeline.copies import originals
from repuniv_jax._pipeline.display import Display
from repuniv_jax._pipeline.saved_runs import Cohort, are_independent, saved_run, stacked
from repuniv_jax._report.arms import COPY_OF, reporter_of
from repuniv_jax._similarity.comparing import ABOUT_THE_COMPARISON, NAMES_TAKEN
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

History = tuple[Task, xr.Dataset]
"""A task, and what was measured of one or more of its runs."""

_MOST_THREADS = 8  # beyond which they would only wait for Python's lock
_BYTES_FOR_A_THREAD = 1.5e9  # the analysis of a large arm takes about 1 GB
_LIBRARIES = ("repuniv_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy")


class Request(NamedTuple):
    """Which analyses to run on the weights, and how."""

    analyses: Collection[str]
    placement: Placement
    show: Callable[[str], None]
    earlier: xr.Dataset | None = None  # an analysis whose findings on mechanism are kept

    def adding_to(self, folder: Folder, is_current: bool) -> "Request":
        """The comparisons are all made anew, since they choose their runs together."""
        done = set(ANALYSES) - left_out_of(folder)
        both = self._replace(analyses=done.union(self.analyses))
        if is_current and MECHANISM in done:
            return both._replace(earlier=read_dataset(folder.analysis))
        return both


def left_out_of(folder: Folder) -> set[str]:
    return set(read_dataset(folder.analysis).attrs.get(LEFT_OUT, "").split())


def analyse(
    stacks: Sequence[Stack], config: SweepConfig, folder: Folder, display: Display, *, anew: bool
) -> None:
    """Write the tables. An analysis that is whole and up to date stays as it is."""
    has_analysis, wanted = holds_analysis(folder, config.records), config.invocation.analysis
    is_current = has_analysis and not anew and not _has_own_analysis(config)
    if is_current and not left_out_of(folder).intersection(wanted):
        if not folder.metrics.exists():
            write_dataset(
                folder.metrics, _metrics(_cohorts(folder, histories_of(stacks)), config.records)
            )
        if not folder.runs.exists():
            write_csv(folder.runs, runs_table(read_dataset(folder.analysis)))
    elif has_analysis or wanted:
        display.say("Analysing the trained networks.")
        with display.activity() as show:
            request = Request(wanted, config.invocation, show)
            if has_analysis:
                request = request.adding_to(folder, is_current)
            write_tables(folder, histories_of(stacks), request)
    elif not anew:  # else training has just written them
        write_tables(folder, histories_of(stacks))


def histories_of(stacks: Sequence[Stack]) -> list[History]:
    histories = []
    for stack in stacks:
        axes = {"run": [run.name for run in stack.runs], "step": stack.measured_steps}
        history = labelled(stack.curves, ["run", "step"], axes | axes_of(stack.learner.task))
        for row, (task, last) in enumerate(zip(stack.tasks, stack.reached, strict=True)):
            histories.append((task, history.isel(run=[row]).sel(step=slice(last))))
    return histories


def write_tables(
    folder: Folder, histories: Sequence[History], request: Request | None = None
) -> None:
    """Without a `request` no weights are analysed, so they hold only what the measures say."""
    records = folder.records()
    cohorts = _cohorts(folder, histories)
    by_name = {run.name: run for cohort in cohorts for run in cohort.runs}
    copies = originals([by_name[record.run] for record in records])
    cohorts = [cohort.with_copies(copies) for cohort in cohorts]
    found = [summary_of(cohort.task, cohort.history) for cohort in cohorts]
    if request:
        joined = _analysis_of(folder, cohorts, found, request)
    else:
        joined = join_runs(found)
    if copies:
        joined[COPY_OF] = "run", [copies.get(name, "") for name in joined.run.values.tolist()]
    analysis = _with_identity(joined, records, goal_of(cohorts[0].task))
    if request:
        analysis.attrs["analysed"] = _digest(records)
        left_out = [name for name in analyses_of(cohorts[0].task) if name not in request.analyses]
        if left_out:
            analysis.attrs[LEFT_OUT] = " ".join(left_out)
    folder.keep_edits([folder.runs])
    folder.write_summary({"finished": False, "versions": library_versions(), "checksums": {}})
    try:
        write_dataset(folder.metrics, _metrics(cohorts, records))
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
    sizes = defaultdict(list)
    for task, runs in arms:
        sizes[family_of(task)].append(runs)
    budget, threads = memory_budget(placement.memory_gb, jax.local_devices()[:1]), 1
    if on_cpu():
        cores = placement.devices if isinstance(placement.devices, int) else usable_cores()
        threads = int(np.clip(budget / _BYTES_FOR_A_THREAD, 1, min(cores, _MOST_THREADS)))

    def mapper(number: int, task: Task) -> RunMapper:
        batch = f"batch {number} of {len(arms)}: " if len(arms) > 1 else ""
        family = sizes[family_of(task)]
        width = max_width(placement.seed_mapping, max(family))
        # There is no telling how often a user's analysis calls its programs.
        calls = sum(family) if is_built_in(task) else None
        return RunMapper(width, budget, lambda text: show(batch + text), threads, calls)

    return [mapper(number, task) for number, (task, _) in enumerate(arms, start=1)]


def _cohorts(folder: Folder, histories: Sequence[History]) -> list[Cohort]:
    of_run = {history.run.item(): (task, history) for task, history in histories}
    alike = defaultdict(list)
    for record in folder.records():
        run = saved_run(folder, record, *of_run[record.run])
        steps = tuple(run.history.indexes["step"]), tuple(run.snapshots)
        alike[run.task, record.arm, steps].append(run)
    return [Cohort.of(runs) for runs in alike.values()]


def _metrics(cohorts: Sequence[Cohort], records: Sequence[Record]) -> xr.Dataset:
    return join_runs([cohort.history for cohort in cohorts]).sel(run=[x.run for x in records])


def _has_own_analysis(config: SweepConfig) -> bool:
    """Whether the analysis runs code that is not ours, of which no fingerprint can be taken."""
    task = config.make_task(config.runs[0])
    is_ours = config.study in BUILT_IN and type(task) is imported(find_study(config.study).task)
    return not is_ours and has_parts_for(task, Use.ANALYSIS)


def summary_of(task: Any, history: xr.Dataset) -> xr.Dataset:
    """What the recorded measures say."""
    last = history.isel(step=-1, drop=True)
    found = last[[name for name, x in last.items() if x.dims == ("run",)]]
    losses = [name for name in found if str(name).endswith("loss")]
    if goal := goal_of(task):
        has_history = history.sizes["step"] > 1
        found[goal.column] = first_step(goal.is_met(history[goal.measure]) & has_history)
    if has_part(task, "summarise"):
        found.update(by_run(task.summarise(history), "summarise"))
    diverged = np.zeros(history.sizes["run"], bool)
    if losses:
        diverged = ~_has_sound_losses(history[losses])
    steps = np.full(history.sizes["run"], int(history.step[-1]))
    found = found.assign(final_step=("run", steps), diverged=("run", diverged))
    return found.assign_coords(run=history.run)


def _has_sound_losses(losses: xr.Dataset) -> np.ndarray:
    """A loss that was never a number does not apply to the run, unless that holds for all."""
    curves = losses.to_dataarray()
    is_finite = abs(curves.isel(step=-1)) < np.inf
    is_sound = (is_finite | curves.isnull().all("step")).all("variable")
    return (is_sound & is_finite.any("variable")).to_numpy()


def _analysis_of(
    folder: Folder, cohorts: Sequence[Cohort], summaries: Sequence[xr.Dataset], request: Request
) -> xr.Dataset:
    """What the weights say: those of each run, of each arm, and of the whole sweep."""
    task, order = cohorts[0].task, [record.run for record in folder.records()]
    arms = [(cohort.task, len(cohort.runs)) for cohort in cohorts]
    mappers = make_mappers(arms, request.placement, request.show)
    if request.earlier is not None:
        found = _without_comparisons(request.earlier)
    elif MECHANISM in request.analyses:
        with one_thread_for_blas() if is_built_in(task) else contextlib.nullcontext():
            found = _mechanisms(folder, cohorts, summaries, mappers, order)
    else:
        found = join_runs(summaries).sel(run=order)
    if has_part(task, "forward") and set(request.analyses).intersection(COMPARISONS):
        by_name = {run.name: run for cohort in cohorts for run in cohort.runs}
        widest = max(mappers, key=lambda mapper: mapper.max_width)
        each_run = dataclasses.replace(widest, show=request.show)
        left_out = set(COMPARISONS).difference(request.analyses)
        runs, succeeded = [by_name[name] for name in order], _succeeded(cohorts, found)
        compared = compare_sweep(runs, succeeded, each_run, left_out)
        found = found.merge(compared, join="left", compat="no_conflicts")
    return found


def _without_comparisons(analysis: xr.Dataset) -> xr.Dataset:
    names = [name for name in map(str, analysis.variables) if NAMES_TAKEN.fullmatch(name)]
    return analysis.drop_vars(set(names) - {"run"}).drop_attrs()


def _mechanisms(
    folder: Folder,
    cohorts: Sequence[Cohort],
    summaries: Sequence[xr.Dataset],
    mappers: Sequence[RunMapper],
    order: Sequence[str],
) -> xr.Dataset:
    """The task's own analysis of each run, and its own comparison within each arm."""

    def of_cohort(number: int) -> xr.Dataset:
        cohort = cohorts[number]
        data = stack_trees(folder.read_data([run.name for run in cohort.runs]))
        trained = cohort.trained(in_its_structure(cohort.task, data, "data"), mappers[number])
        return _with_own_analysis(cohort.task, trained, summaries[number])

    task = cohorts[0].task
    analyses = in_threads(of_cohort, range(len(cohorts)), threads_for(task, mappers[0]))
    found = join_runs(analyses).sel(run=order)
    if has_part(task, "compare"):
        within_arms = join_runs(list(_within_arms(cohorts, analyses, mappers, order)))
        return found.merge(within_arms, join="left", compat="no_conflicts")
    return found


def _with_own_analysis(task: Any, trained: Trained, summary: xr.Dataset) -> xr.Dataset:
    found = summary.drop_vars(["final_step", "diverged"])  # which stay the last columns
    if has_part(task, "analyse"):
        found.update(by_run(task.analyse(trained), "analyse"))
    diverged = summary.diverged
    for weights in jax.tree.leaves(trained.params):
        diverged = diverged | ~np.isfinite(weights).reshape(len(weights), -1).all(axis=1)
    return found.assign(final_step=summary.final_step, diverged=diverged)


def _within_arms(
    cohorts: Sequence[Cohort],
    analyses: Sequence[xr.Dataset],
    mappers: Sequence[RunMapper],
    order: Sequence[str],
) -> Iterator[xr.Dataset]:
    """The task's own comparison of each arm's independent runs, wherever each of them ended."""
    arms = defaultdict(list)
    for number, cohort in enumerate(cohorts):
        arms[cohort.task, cohort.runs[0].record.arm].append(number)
    for (task, _), numbers in arms.items():
        by_name = {run.name: run for number in numbers for run in cohorts[number].runs}
        runs = [by_name[name] for name in order if name in by_name]
        runs = [run for run, is_own in zip(runs, are_independent(runs), strict=True) if is_own]
        names = [run.name for run in runs]
        analysis = join_runs([analyses[number] for number in numbers]).sel(run=names)
        compared = task.compare(
            stacked(run.weights() for run in runs), analysis, mappers[numbers[0]]
        )
        yield by_run(compared, "compare").assign_coords(run=names)


def _succeeded(cohorts: Sequence[Cohort], analysis: xr.Dataset) -> set[str]:
    succeeded = set()
    for cohort in cohorts:
        names = cohort.history.run
        if goal := goal_of(cohort.task):
            names = names[goal.is_met(analysis[goal.measure].sel(run=names))]
        succeeded.update(names.values.tolist())
    return succeeded


def _with_identity(found: xr.Dataset, records: Sequence[Record], goal: Goal | None) -> xr.Dataset:
    """Add the columns that say which run a row is, and note their order and the goal."""
    identity = _identity(records)
    analysis = identity.merge(
        found.sel(run=identity.run).drop_vars(list(identity), errors="ignore")
    )
    scalars = [str(name) for name, x in analysis.items() if x.dims == ("run",)]
    scalars = [name for name in scalars if not name.startswith(ABOUT_THE_COMPARISON)]
    first = [name for name in reporter_of(records[0].task).first_columns if name in scalars]
    if goal and goal.column == GOAL_STEP:
        analysis.attrs |= {
            "goal": goal.verb,
            "goal_measure": goal.measure,
            "goal_level": goal.level,
            "goal_falls": int(goal.falling),
        }
    analysis.attrs["columns"] = " ".join(map(str, dict.fromkeys([*identity, *first, *scalars])))
    return analysis


def _identity(records: Sequence[Record]) -> xr.Dataset:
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
def library_versions() -> dict[str, str]:
    def version(library: str) -> str:
        try:
            return importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:  # run from a checkout
            return "not installed"

    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
