"""What a sweep prints before and while it trains."""

import contextlib
import datetime
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from repuniv_jax._config.differences import from_source, has_source
from repuniv_jax._config.registry import find_study, study_or_none
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.study import imported
from repuniv_jax._core.task import goal_of
from repuniv_jax._device.compiler import Effort
from repuniv_jax._device.memory import size_of
from repuniv_jax._engine.hosts import describe_devices
from repuniv_jax._engine.kernels import kernel_names, kernel_precision
from repuniv_jax._engine.planner import Plan, guess_seconds, state_shapes
from repuniv_jax._engine.program import TrainingProgram
from repuniv_jax._pipeline.cohorts import Cohort

Say = Callable[[str], None]

_SECONDS_BETWEEN_LINES = 15
_SECONDS_OF_A_LONG_SWEEP = 60
_LEGS_TO_AVERAGE = 20  # not all: the first steps are measured densely, and so are slow


def printer(verbose: bool) -> Say:
    return lambda text: print(text, flush=True) if verbose else None


def introduce(config: SweepConfig, cohorts: Sequence[Cohort]) -> str:
    if config.custom_task:
        comparison = "its training settings, on your own task"
    elif not has_source(config.task):
        comparison = f"on the task {config.task}"
    elif differences := from_source(config):
        comparison = (
            f"differs from the {find_study(config.task).source}'s in {', '.join(differences)}"
        )
    else:
        comparison = f"the {find_study(config.task).source}'s settings exactly"
    snapshots = checkpoints = 0
    for cohort in cohorts:
        shapes = state_shapes(cohort.learner, len(cohort.runs))
        snapshots += size_of(shapes.params) * len(cohort.schedule.snapshots) + size_of(shapes.data)
        checkpoints += 2 * size_of(shapes)
    return (
        f"Recipe {config.recipe}: {comparison}.\n"
        f"{_count(len(config.runs), 'run')} in {config.folder}. Disk: {_size(snapshots)} of "
        f"snapshots and {_size(checkpoints)} of checkpoints."
    ) + "".join(f"\nNote: {notice}" for notice in [*config.notices, *_cautions(config)])


def _cautions(config: SweepConfig) -> list[str]:
    study = study_or_none(config.study)
    if study is None or study.cautions is None:
        return []
    arms = {run.arm: config.recorded_settings(run) for run in config.runs}
    by_arm = {arm: list(imported(study.cautions)(settings)) for arm, settings in arms.items()}
    doubtful = [arm for arm, cautions in by_arm.items() if cautions]
    if len(arms) == 1 or not doubtful:
        return next(iter(by_arm.values()))
    where = f"In {len(doubtful)} of {len(arms)} arms, such as {doubtful[0]}"
    return [f"{where}: {' '.join(by_arm[doubtful[0]])}"]


def describe_plan(plan: Plan) -> str:
    devices, layouts = describe_devices(plan.program.mesh), plan.program.layouts
    kernel = kernel_names(plan.program.learners).replace(",", " where it serves, else ")
    if plan.effort is Effort.TUNED:
        kernel += ", tuned"
    if plan.why_no_kernel:
        kernel += f". The faster native one is not used: {plan.why_no_kernel}"
    return (
        f"{_count(len(layouts), 'stack')} on {devices['count']} x {devices['kind']}, each device "
        f"taking {_count(max(layout.width for layout in layouts), 'run')} at a time. "
        f"Memory: {_size(plan.bytes_per_device)} per device.\nKernel: {kernel}."
    ) + _hint_at_a_kernel(plan.program)


def _hint_at_a_kernel(program: TrainingProgram) -> str:
    offered = {kernel_precision(x.task) for x in program.learners} - {None, "float32"}
    offered -= {x.training.precision for x in program.learners}
    if not offered or guess_seconds(program) < _SECONDS_OF_A_LONG_SWEEP:
        return ""
    return f"\nNote: precision={offered.pop()} rounds more, but has a native kernel on this card."


def describe_stacks(cohorts: Sequence[Cohort]) -> str:
    lines = []
    for number, cohort in enumerate(cohorts, start=1):
        shapes = jax.tree.leaves(state_shapes(cohort.learner, 1).params)
        weights, steps = sum(x.size for x in shapes), cohort.learner.training.steps
        lines.append(f"Stack {number}: {weights:,} parameters a run, {steps:,} steps")
        for arm, count in Counter(run.arm for run in cohort.runs).items():
            first, *_, last = [run.name for run in cohort.runs if run.arm == arm] * 2
            lines.append(f"  {_count(count, 'run')}: {first}" + f" ... {last}" * (count > 1))
    return "\n".join(lines)


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


@contextlib.contextmanager
def progress(cohorts: Sequence[Cohort], verbose: bool) -> Iterator[Callable[[], None]]:
    """Yields a function that shows how far training is: a bar on a terminal, else plain lines."""
    done, total = _work(cohorts)
    recent = deque([(time.monotonic(), done)], maxlen=_LEGS_TO_AVERAGE)
    last_line = -np.inf
    is_live = verbose and sys.stdout.isatty()
    columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(), disable=not is_live, expand=True) as bar:
        row = bar.add_task("", total=total)

        def show() -> None:
            nonlocal last_line
            now, done = time.monotonic(), _work(cohorts)[0]
            then, done_then = recent[0]
            recent.append((now, done))
            rate = (done - done_then) / (now - then)
            line = _status(cohorts, duration((total - done) / rate) if rate else "?")
            bar.update(row, completed=done, description=line)
            if not is_live and (done == total or now - last_line >= _SECONDS_BETWEEN_LINES):
                last_line = now
                printer(verbose)(line)

        yield show


@contextlib.contextmanager
def activity(verbose: bool) -> Iterator[Say]:
    """Yields a function that shows what is going on: in place on a terminal, else at intervals."""
    if verbose and sys.stdout.isatty():
        with Console().status("") as status:
            yield lambda text: status.update(Text(text))
        return
    last_line = -np.inf

    def show(text: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            printer(verbose)(f"  {text}")

    yield show


def _work(cohorts: Sequence[Cohort]) -> tuple[int, int]:
    done = sum(len(cohort.runs) * cohort.step for cohort in cohorts)
    return done, sum(len(cohort.runs) * cohort.learner.training.steps for cohort in cohorts)


def _status(cohorts: Sequence[Cohort], time_left: str) -> str:
    step, steps = max(c.step for c in cohorts), max(c.learner.training.steps for c in cohorts)
    parts = [f"step {step}/{steps}", f"{time_left} left"]
    for name in sorted({name for cohort in cohorts for name in cohort.measured[-1]}, reverse=True):
        if name.endswith("loss") and (having := _measuring(name, cohorts)):
            losses = np.concatenate([cohort.measured[-1][name].ravel() for cohort in having])
            median = np.median(np.nan_to_num(losses, nan=np.inf, posinf=np.inf))
            parts.append(f"{name.removesuffix('_loss')} {median:.1e}")
    if (goal := goal_of(cohorts[0].learner.task)) and (having := _measuring(goal.measure, cohorts)):
        met = np.concatenate(
            [goal.is_met(np.array([x[goal.measure] for x in c.measured])).any(0) for c in having]
        )
        parts.append(f"{goal.verb} {met.sum()}/{len(met)}")
    return "  ".join(parts)


def _measuring(name: str, cohorts: Sequence[Cohort]) -> list[Cohort]:
    """Those to which a measure applies: it was a number before training."""
    return [x for x in cohorts if not np.isnan(x.measured[0].get(name, np.nan)).all()]


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.{int(size < 1e7)}f} MB"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
