"""What a sweep would need. Memory comes from the compiler, and time from running one wave."""

import time
from collections import Counter
from collections.abc import Sequence

import jax
import numpy as np

from repuniv_jax._config.analyses import COMPARISONS, MECHANISM, analyses_of
from repuniv_jax._config.registry import study_or_none
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.numerics import on_cpu, take
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.stacks import Stack, make_stacks
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline.across_runs import FEW, most_compared
from repuniv_jax._pipeline.analysis import make_mappers
from repuniv_jax._pipeline.display import describe_stacks, describe_trainer, duration, introduce
from repuniv_jax._pipeline.trial import try_own_code
from repuniv_jax._similarity import tasks
from repuniv_jax._similarity.probing import MOST_INPUTS

_SECONDS_TO_TIME = 0.5

# What the analysis costs on one core. These are fitted to our recipes and examples.
_SECONDS_TO_COMPILE = {MECHANISM: 6, "comparisons": 3}  # for each shape of network
_SECONDS_TO_DRAW = 1.5  # for each arm
_PASSES_FOR_A_QUESTION = 2
_BYTES_PER_SECOND = 3e9
_SECONDS_FOR_A_PAIR, _SECONDS_FOR_A_SEARCH = 0.5e-3, 18e-3


def describe_dry_run(config: SweepConfig) -> str:
    stacks = make_stacks(config)
    try_own_code(stacks, config.invocation.analysis)
    whole = Trainer(stacks, config.invocation)
    training, measuring = _seconds_to_train(whole, stacks, config)
    times = f"Time: about {duration(training)} of training"
    if config.invocation.analysis and on_cpu():
        analysing = _seconds_to_analyse(stacks, measuring, config)
        times += f", and {duration(analysing)} for the analysis and the report"
    lines = [introduce(config, stacks), describe_stacks(stacks), describe_trainer(whole)]
    return "\n".join([*lines, f"{times}.", "This was a dry run: nothing was written."])


def _seconds_to_train(
    whole: Trainer, stacks: Sequence[Stack], config: SweepConfig
) -> tuple[float, list[float]]:
    """In all, and for each stack how long a wave takes to measure."""
    layouts, trainer = whole.program.layouts, whole
    at_once = [layout.devices * layout.width for layout in layouts]
    if any(layout.waves > 1 for layout in layouts):
        samples = [
            Stack(x.learner, x.runs[:n], x.tasks[:n], take(x.starts, slice(n)))
            for x, n in zip(stacks, at_once, strict=True)
        ]
        trainer = Trainer(samples, config.invocation)
    trainer.start()

    def seconds_for(members: Sequence[int], steps: int, measure: bool = False) -> float:
        busy, idle = step_range(0, steps, measure=measure), step_range(0, 0)
        started = time.perf_counter()
        trainer.advance([busy if place in members else idle for place in range(len(stacks))])
        return time.perf_counter() - started

    seconds_for(range(len(stacks)), 0, measure=True)  # the first call is slow
    measuring = [seconds_for([place], 0, measure=True) for place in range(len(stacks))]
    total = 0.0
    for members in trainer.program.stepping_together:
        steps, first = trainer.burst, members[0]
        while (seconds := seconds_for(members, steps)) < _SECONDS_TO_TIME:
            steps *= 4
        stack = stacks[first]
        of_a_wave = seconds / steps * stack.steps
        of_a_wave += sum(measuring[x] for x in members) * len(stack.schedule.measurements)
        total += of_a_wave * len(stack.runs) / min(at_once[first], len(config.runs))
    return total, measuring


def _seconds_to_analyse(
    stacks: Sequence[Stack], measuring: Sequence[float], config: SweepConfig
) -> float:
    first = stacks[0].learner.task
    wanted = set(config.invocation.analysis).intersection(analyses_of(first))
    study, questions = study_or_none(config.study), len(wanted.intersection(COMPARISONS))
    compiling = computing = matching = 0.0
    for stack, seconds_to_measure in zip(stacks, measuring, strict=True):
        if MECHANISM in wanted:
            measurements = study.measurements_to_analyse if study else 1
            compiling += _SECONDS_TO_COMPILE[MECHANISM]
            computing += len(stack.runs) * measurements * seconds_to_measure
        if questions:
            # A few runs of each arm are compared twice more: untrained, and through training.
            sizes = Counter(run.arm for run in stack.runs).values()
            runs_compared = len(stack.runs) + 2 * sum(min(n, FEW) for n in sizes if n > 1)
            compiling += _SECONDS_TO_COMPILE["comparisons"]
            computing += runs_compared * questions * _seconds_for_a_question(stack)
    if "parts" in wanted:
        compared = min(len(config.runs), most_compared(first, len(config.runs)))
        of_a_pair = _SECONDS_FOR_A_SEARCH if tasks.search_of(first) else _SECONDS_FOR_A_PAIR
        matching = of_a_pair * compared**2 / 2
    (mapper,) = make_mappers([(first, 1)], config.invocation, print)
    arms = {run.arm for run in config.runs}
    return (
        compiling / min(mapper.threads, len(stacks))
        + computing / min(mapper.threads, len(config.runs))
        + matching / np.sqrt(mapper.threads)  # a part of it is Python's, which threads do not share
        + _SECONDS_TO_DRAW * (1 + len(arms))
    )


def _seconds_for_a_question(stack: Stack) -> float:
    task, shapes = stack.learner.task, stack.weight_shapes
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    probe = tasks.probe_of(task, params, MOST_INPUTS).affordable(tasks.model_of(task), params)
    return _PASSES_FOR_A_QUESTION * probe.work * len(probe) / _BYTES_PER_SECOND
