"""What a sweep prints before and while it trains."""

import contextlib
import datetime
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from repuniv_jax._config.registry import find_study, imported, study_or_none
from repuniv_jax._config.sweep_config import SweepConfig, from_source, has_source
from repuniv_jax._core.optional_parts import goal_of
from repuniv_jax._core.splits import TRAIN_MASK
from repuniv_jax._core.task import Goal
from repuniv_jax._device.compiling import Effort
from repuniv_jax._device.waves import size_of
from repuniv_jax._engine.hosts import describe_devices
from repuniv_jax._engine.kernels import kernel_names, kernel_precision
from repuniv_jax._engine.program import Program
from repuniv_jax._engine.stacks import Stack
from repuniv_jax._engine.trainer import Trainer, guess_seconds

_SECONDS_BETWEEN_LINES = 15
_MOST_DIFFERENCES_NAMED = 8
_SECONDS_OF_A_LONG_SWEEP = 60
_CALLS_TO_AVERAGE = 20  # not all: the first steps are measured densely, and so are slow


class Display:
    """On a terminal, what is going on is shown in place. Elsewhere it gets a line at intervals."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._is_live = verbose and sys.stdout.isatty()
        self._last_line = -np.inf

    def say(self, text: str) -> None:
        if self._verbose:
            encoding = Console().encoding  # on Windows, that of a pipe lacks most letters
            print(text.encode(encoding, "replace").decode(encoding), flush=True)

    @contextlib.contextmanager
    def progress(self, stacks: Sequence[Stack]) -> Iterator[Callable[[], None]]:
        """Yields a function that shows how far training is."""
        done, total = _work(stacks)
        recent = deque([(time.monotonic(), done)], maxlen=_CALLS_TO_AVERAGE)
        columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=Console(), disable=not self._is_live, expand=True) as bar:
            row = bar.add_task("", total=total)

            def show() -> None:
                now, done = time.monotonic(), _work(stacks)[0]
                then, done_then = recent[0]
                recent.append((now, done))
                rate = (done - done_then) / (now - then)
                time_left = duration((total - done) / rate) if rate else "?"
                line = _status(stacks, time_left)
                bar.update(row, completed=done, description=line)
                if self._is_live:
                    return
                if done == total:
                    self.say(line)
                else:
                    self._say_at_intervals(line)

            yield show
        self._last_line = -np.inf

    @contextlib.contextmanager
    def activity(self) -> Iterator[Callable[[str], None]]:
        """Yields a function that shows what is being computed."""
        if self._is_live:
            with Console().status("", spinner="line") as status:  # which any encoding has
                yield lambda text: status.update(Text(text))
        else:
            yield lambda text: self._say_at_intervals(f"  {text}")

    def _say_at_intervals(self, text: str) -> None:
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say(text)


def introduce(config: SweepConfig, stacks: Sequence[Stack]) -> str:
    snapshots = checkpoints = 0
    for stack in stacks:
        runs, shapes, copies = len(stack.runs), stack.shapes, len(stack.schedule.snapshots)
        snapshots += runs * (size_of(stack.weight_shapes) * copies + size_of(shapes.data))
        checkpoints += runs * 2 * size_of(shapes)
    arms = {run.arm: run for run in config.runs}.values()
    problems = describe_problems(config.study, map(config.recorded_settings, arms))
    notices = [*config.notices, *_about_starts(stacks), *_cautions(config)]
    return (
        f"Recipe {config.recipe}: {_against_its_source(config)}.{problems}\n"
        f"{_count(len(config.runs), 'run')} in {config.folder}. Disk: {_size(snapshots)} of "
        f"snapshots and {_size(checkpoints)} of checkpoints."
    ) + "".join(f"\nNote: {notice}" for notice in notices)


def _against_its_source(config: SweepConfig) -> str:
    if config.custom_task:
        return f"on your own task, with {config.rates}"
    if not has_source(config.task):
        return f"on the task {config.task}, with {config.rates}"
    source = find_study(config.task).source
    differences = from_source(config)
    if not differences:
        return f"the {source}'s settings exactly"
    named = ", ".join(differences)
    if len(differences) > _MOST_DIFFERENCES_NAMED:
        named = f"{len(differences)} settings, which the report lists at its foot"
    return f"differs from the {source}'s in {named}"


def describe_problems(study_name: str, settings: Iterable[Mapping[str, Any]]) -> str:
    """The study's sentence on each, with a space before it."""
    study = study_or_none(study_name)
    if study is None or study.describe is None:
        return ""
    sentences = map(imported(study.describe), settings)
    return "".join(f" {sentence}" for sentence in dict.fromkeys(sentences))


def _about_starts(stacks: Sequence[Stack]) -> list[str]:
    shares = [x.mean() for stack in stacks if stack.seen is not None for x in stack.seen]
    if not any(shares):
        return []
    notice = (
        f"The starting weights count as trained on up to {max(shares):.0%} of all examples, none "
        "of which is used as a test example."
    )
    if max(shares) == 1:
        notice += (
            f" If that is only because their split is not known, save a {TRAIN_MASK} beside them."
        )
    return [notice]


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


def describe_trainer(trainer: Trainer) -> str:
    devices, layouts = describe_devices(trainer.program.mesh), trainer.program.layouts
    width = max(map(trainer.program.width_of, trainer.program.stepping_together))
    kernel = kernel_names(trainer.program.learners).replace(",", " where it serves, else ")
    if trainer.effort is Effort.TUNED:
        kernel += ", tuned"
    if trainer.why_no_kernel:
        kernel += f". The faster native one is not used: {trainer.why_no_kernel}"
    return (
        f"{_count(len(layouts), 'stack')} on {devices['count']} x {devices['kind']}, each device "
        f"taking {_count(width, 'run')} at a time. "
        f"Memory: {_size(trainer.bytes_per_device)} per device.\nKernel: {kernel}."
    ) + _hint_at_a_kernel(trainer.program)


def _hint_at_a_kernel(program: Program) -> str:
    offered = {kernel_precision(x.task) for x in program.learners} - {None, "float32"}
    offered -= {x.training.precision for x in program.learners}
    if not offered or guess_seconds(program) < _SECONDS_OF_A_LONG_SWEEP:
        return ""
    return f"\nNote: precision={offered.pop()} rounds more, but has a native kernel on this card."


def describe_stacks(stacks: Sequence[Stack]) -> str:
    lines = []
    for number, stack in enumerate(stacks, start=1):
        weights = sum(x.size for x in jax.tree.leaves(stack.shapes.params))
        lines.append(f"Stack {number}: {weights:,} parameters a run, {stack.steps:,} steps")
        for arm, count in Counter(run.arm for run in stack.runs).items():
            names = [run.name for run in stack.runs if run.arm == arm]
            line = f"  {_count(count, 'run')}: {names[0]}"
            if count > 1:
                line += f" ... {names[-1]}"
            lines.append(line)
    return "\n".join(lines)


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def _work(stacks: Sequence[Stack]) -> tuple[int, int]:
    done = sum(int(np.where(x.running, x.step, x.steps).sum()) for x in stacks)
    return done, sum(len(stack.runs) * stack.steps for stack in stacks)


def _status(stacks: Sequence[Stack], time_left: str) -> str:
    step, steps = max(x.step for x in stacks), max(x.steps for x in stacks)
    parts = [f"step {step}/{steps}", f"{time_left} left"]
    for name in sorted({name for stack in stacks for name in stack.measured[-1]}, reverse=True):
        if not name.endswith("loss"):
            continue
        having = _measuring(name, stacks)
        if having:
            losses = np.concatenate([stack.measured[-1][name].ravel() for stack in having])
            median = np.median(np.nan_to_num(losses, nan=np.inf, posinf=np.inf))
            parts.append(f"{name.removesuffix('_loss')} {median:.1e}")
    goal = goal_of(stacks[0].learner.task)
    if goal and _measuring(goal.measure, stacks):
        met = np.concatenate([_has_met(goal, x) for x in _measuring(goal.measure, stacks)])
        parts.append(f"{goal.verb} {met.sum()}/{len(met)}")
    return "  ".join(parts)


def _has_met(goal: Goal, stack: Stack) -> Bool[np.ndarray, "runs"]:
    by_step = np.array([measures[goal.measure] for measures in stack.measured])
    return goal.is_met(by_step).any(axis=0)


def _measuring(name: str, stacks: Sequence[Stack]) -> list[Stack]:
    """Those to which a measure applies: it was a number before training."""
    return [x for x in stacks if not np.isnan(x.measured[0].get(name, np.nan)).all()]


def _size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    if size >= 1e7:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e6:.1f} MB"


def _count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"
