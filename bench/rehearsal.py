"""Going through a sweep's own code with an H100's compiler, and blank arrays for results."""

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
from repuniv_jax._core.labelled import labelled
from repuniv_jax._core.target import tracing_for, tracing_for_card
from repuniv_jax._core.task import Trained, axes_of
from repuniv_jax._device import compiler
from repuniv_jax._engine import hosts, kernel_check, planner
from repuniv_jax._engine.program import RUN_AXIS, TrainingProgram
from repuniv_jax._pipeline import finishing
from repuniv_jax._pipeline.cohorts import Cohort, make_cohorts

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


def rehearse(
    config: SweepConfig, on_built: Callable[[Built], None]
) -> tuple[planner.Plan, list[Built]]:
    """The sweep's plan, and every program that it compiles."""
    asked = config.invocation.devices
    cards = h100.devices(min(asked if isinstance(asked, int) else 1, len(config.runs)))
    built, real_build, clocks = [], compiler.build, _clocks()

    def build(jitted: Any, *arguments: Any, effort: compiler.Effort) -> Any:
        nonlocal clocks
        is_analysis = not isinstance(arguments[0], TrainingProgram)
        if is_analysis:
            arguments, clocks = _placed(arguments, cards[0]), _clocks()
        compiled = real_build(jitted, *arguments, effort=effort)
        name = f"analysis: {jitted.__name__}" if is_analysis else _STAGES[jitted.__name__]
        before, clocks = clocks, _clocks()
        built.append(Built(name, effort.value, *(clocks - before), planner.bytes_needed(compiled)))
        on_built(built[-1])
        return (lambda *_: _blank(compiled.out_info)) if is_analysis else compiled

    with (
        tracing_for("gpu"),
        tracing_for_card(h100.COMPUTE_CAPABILITY),
        mock.patch.object(kernel_check, "load_checked", lambda task, _: task.load_kernel()),
        mock.patch.object(compiler, "build", build),
        mock.patch.object(hosts, "make_mesh", lambda *_: Mesh(np.array(cards), (RUN_AXIS,))),
    ):
        cohorts = make_cohorts(config)
        plan = planner.plan([cohort.stack for cohort in cohorts], config.invocation)
        planner.compile_init(plan.program)
        if config.invocation.analysis and hasattr(cohorts[0].learner.task, "analyse"):
            _analyse(config, cohorts, plan.advance.out_info[1])
    return plan, built


def _analyse(config: SweepConfig, cohorts: list[Cohort], measures: list[Any]) -> None:
    arms = []
    for cohort, measured in zip(cohorts, measures, strict=True):
        sizes = Counter(
            (run.arm, task) for run, task in zip(cohort.runs, cohort.tasks, strict=True)
        )
        arms += [(task, runs, cohort, measured) for (_, task), runs in sizes.items()]
    how = finishing.Analysing(config.invocation, lambda _: None)
    mappers = finishing.make_mappers([(task, runs) for task, runs, *_ in arms], how)
    for (task, runs, cohort, measured), each_run in zip(arms, mappers, strict=True):
        state, steps = _blank(planner.state_shapes(cohort.learner, runs)), [0, 1]
        curves = {name: np.zeros((runs, len(steps), *x.shape[1:])) for name, x in measured.items()}
        history = labelled(
            curves, ["run", "step"], {"run": range(runs), "step": steps} | axes_of(task)
        )
        snapshot = dict.fromkeys(steps, state.params).__getitem__
        with warnings.catch_warnings(action="ignore"):  # blank results divide by zero
            task.analyse(Trained(state.params, state.data, history, steps, snapshot, each_run))


def _placed(shapes: Any, card: Any) -> Any:
    return jax.tree.map(lambda x: x.update(sharding=SingleDeviceSharding(card)), shapes)


def _blank(shapes: Any) -> Any:
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def _clocks() -> np.ndarray:
    """Wall time, and the CPU time of this process with its children."""
    return np.array([time.monotonic(), sum(os.times()[:4])])
