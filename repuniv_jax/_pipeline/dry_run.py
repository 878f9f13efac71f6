"""What a sweep would need, without writing anything."""

import time

import jax

from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._engine.planner import Stack, make_leg, plan
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline import display
from repuniv_jax._pipeline.cohorts import make_cohorts

_SECONDS_TO_TIME = 0.5


def describe_dry_run(config: SweepConfig) -> str:
    """Memory comes from the compiler. Time comes from running one wave of each stack."""
    cohorts = make_cohorts(config)
    stacks = [cohort.stack for cohort in cohorts]
    whole = plan(stacks, config.invocation)
    layouts = whole.program.layouts
    samples = [_first(stack, x.devices * x.width) for stack, x in zip(stacks, layouts, strict=True)]
    is_small = all(layout.waves == 1 for layout in layouts)
    trainer = Trainer(whole if is_small else plan(samples, config.invocation), samples)

    def seconds_for(index: int, steps: int) -> float:
        started = time.perf_counter()
        trainer.advance(
            [make_leg(0, steps * (i == index), measure=False) for i in range(len(stacks))]
        )
        return time.perf_counter() - started

    seconds_for(0, 0)  # the first call is slow
    total = 0.0
    for index, (stack, layout) in enumerate(zip(stacks, layouts, strict=True)):
        steps = trainer.burst
        while (seconds := seconds_for(index, steps)) < _SECONDS_TO_TIME:
            steps *= 4
        turns = stack.size / min(layout.devices * layout.width, len(config.runs))
        total += seconds / steps * stack.learner.training.steps * turns
    lines = [display.introduce(config, cohorts), display.describe_stacks(cohorts)]
    lines += [display.describe_plan(whole), f"Time: about {display.duration(total)} of training."]
    return "\n".join([*lines, "This was a dry run: nothing was written."])


def _first(stack: Stack, runs: int) -> Stack:
    return Stack(stack.learner, jax.tree.map(lambda column: column[:runs], stack.starts))
