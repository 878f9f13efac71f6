"""Going through a sweep's own code with an H100's compiler, and blank arrays for results."""

import functools
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.sharding import Mesh, SingleDeviceSharding

from bench import h100
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.numerics import take, tracing_for, tracing_for_card
from repuniv_jax._core.optional_parts import axes_of, has_part
from repuniv_jax._device import compiling
from repuniv_jax._device.waves import bytes_needed
from repuniv_jax._engine import hosts, kernels
from repuniv_jax._engine.stacks import Stack, make_stacks, stacked_shapes
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline.across_runs import compare_sweep
from repuniv_jax._pipeline.analysis import make_mappers
from repuniv_jax._pipeline.saved_runs import Cohort, SavedRun
from repuniv_jax._store.datasets import labelled
from repuniv_jax._store.folder import Record

_STAGES = {"init": "start", "advance": "training"}


class Built(NamedTuple):
    """One compiled program. Its CPU time includes the assembler's processes."""

    name: str
    effort: str
    seconds: float
    cpu_seconds: float
    bytes: int

    def as_row(self) -> str:
        times = f"{self.seconds:>8.1f}{self.cpu_seconds:>13.1f}"
        return f"{self.name:<34}{self.effort:<8}{times}{self.bytes / 1e6:>9,.0f} MB"


def rehearse(config: SweepConfig, on_built: Callable[[Built], None]) -> tuple[Trainer, list[Built]]:
    """The sweep's trainer, and every program that it compiles."""
    asked = config.invocation.devices
    cards = h100.devices(min(asked if isinstance(asked, int) else 1, len(config.runs)))
    built, real_build, clocks = [], compiling.build, _clocks()

    def build(jitted: Any, *arguments: Any, effort: compiling.Effort) -> Any:
        nonlocal clocks
        is_analysis = jitted.__name__ not in _STAGES
        if is_analysis:
            arguments, clocks = _placed(arguments, cards[0]), _clocks()
        compiled = real_build(jitted, *arguments, effort=effort)
        name = f"analysis: {jitted.__name__}" if is_analysis else _STAGES[jitted.__name__]
        before, clocks = clocks, _clocks()
        built.append(Built(name, effort.value, *(clocks - before), bytes_needed(compiled)))
        on_built(built[-1])
        return (
            mock.Mock(wraps=compiled, return_value=_blank(compiled.out_info))
            if is_analysis
            else compiled
        )

    with (
        tracing_for("gpu"),
        tracing_for_card(h100.COMPUTE_CAPABILITY),
        mock.patch.object(kernels, "load_checked", lambda task, _: task.load_kernel()),
        mock.patch.object(compiling, "build", build),
        mock.patch.object(hosts, "make_mesh", lambda *_: Mesh(np.array(cards), (hosts.RUN_AXIS,))),
    ):
        stacks = make_stacks(config)
        trainer = Trainer(stacks, config.invocation)
        trainer.compile_init()
        if config.invocation.analysis and has_part(stacks[0].learner.task, "analyse"):
            _analyse(config, stacks, trainer.compiled.out_info[1])
    return trainer, built


def _analyse(config: SweepConfig, stacks: list[Stack], measures: list[Any]) -> None:
    arms = []
    for stack, measured in zip(stacks, measures, strict=True):
        sizes = Counter((run.arm, task) for run, task in zip(stack.runs, stack.tasks, strict=True))
        arms += [(task, runs, stack, measured) for (_, task), runs in sizes.items()]
    mappers = make_mappers(
        [(task, runs) for task, runs, *_ in arms], config.invocation, lambda _: None
    )
    every_run: list[SavedRun] = []
    for (task, runs, stack, measured), each_run in zip(arms, mappers, strict=True):
        state, steps = _blank(stacked_shapes(stack.shapes, runs)), [0, 1]
        curves = {name: np.zeros((runs, len(steps), *x.shape[1:])) for name, x in measured.items()}
        history = labelled(
            curves, ["run", "step"], {"run": range(runs), "step": steps} | axes_of(task)
        )
        weights = functools.partial(take, state.params, 0)
        snapshots, first = dict.fromkeys(steps, weights), len(every_run)
        for row in range(runs):
            every_run.append(
                SavedRun(_record(first + row), task, history.isel(run=[row]), snapshots)
            )
        cohort = Cohort.of(every_run[first:])
        with warnings.catch_warnings(action="ignore"):  # blank results divide by zero
            found = task.analyse(cohort.trained(state.data, each_run))
            if has_part(task, "compare"):  # as if the runs had succeeded
                succeeded = found.assign(test_acc=history.test_acc[:, -1] + 1)
                task.compare(state.params, succeeded, each_run)
    if has_part(every_run[0].task, "forward"):
        of_each_task = {task: [x for x in every_run if x.task == task][:2] for task, *_ in arms}
        widest = max(mappers, key=lambda mapper: mapper.max_width)
        with warnings.catch_warnings(action="ignore"):
            compare_sweep([run for own in of_each_task.values() for run in own], (), widest)


def _record(row: int) -> Record:
    return Record(str(row), "", "", row, row, {}, {})


def _placed(shapes: Any, card: Any) -> Any:
    return jax.tree.map(lambda x: x.update(sharding=SingleDeviceSharding(card)), shapes)


def _blank(shapes: Any) -> Any:
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def _clocks() -> np.ndarray:
    """Wall time, and the CPU time of this process with its children."""
    return np.array([time.monotonic(), sum(os.times()[:4])])
