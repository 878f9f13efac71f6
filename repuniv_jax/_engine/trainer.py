"""The host's handle on stacks that live on the devices."""

import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from repuniv_jax._core.task import Data, Measures, Params
from repuniv_jax._core.training_settings import Placement
from repuniv_jax._engine import hosts
from repuniv_jax._engine.learner import Start, State
from repuniv_jax._engine.planner import Plan, Stack, compile_init, plan_to_the_end
from repuniv_jax._engine.program import Leg, TrainingProgram


class Trainer:
    """Advances stacks in legs. What it takes and returns is on the host, ordered by run."""

    def __init__(
        self, plan: Plan, stacks: Sequence[Stack], saved: Sequence[State | None] = ()
    ) -> None:
        self._advance, self._program = plan.advance, plan.program
        self._states: list[Any] = [None] * len(stacks)
        if not saved or any(state is None for state in saved):
            self._states = compile_init(plan.program)(_placed_starts(plan.program, stacks))
        for index, state in enumerate(saved):
            if state is not None:
                by_slot = plan.program.layouts[index].spread(stacks[index].learner.packed(state))
                self._states[index] = hosts.to_devices(by_slot, plan.program.sharding)

    @property
    def burst(self) -> int:
        """Advancing by a multiple of this wastes no steps."""
        return self._program.burst or 1

    def advance(self, legs: Sequence[Leg]) -> list[Measures]:
        self._states, measured = _complete(self._advance, self._states, list(legs))
        pairs = zip(self._program.layouts, hosts.to_host(measured), strict=True)
        return [layout.collect(measures) for layout, measures in pairs]

    def fetch(self, stack: int, part: Callable[[State], Any] = lambda state: state) -> Any:
        layout, leaves = self._program.layouts[stack], part(self._states[stack])
        by_run = jax.tree.map(lambda x: layout.collect(hosts.to_host(x)), leaves)
        return self._program.learners[stack].unpacked(by_run, axis=1)


def train_to_the_end(stacks: Sequence[Stack], placement: Placement) -> list[tuple[Params, Data]]:
    """Initialise and train every run, in a single jitted call."""
    plan = plan_to_the_end(stacks, placement)
    if plan.why_no_kernel:
        warnings.warn(f"The faster native kernel is not used: {plan.why_no_kernel}.", stacklevel=4)
    return _complete(plan.advance, _placed_starts(plan.program, stacks))


def _placed_starts(program: TrainingProgram, stacks: Sequence[Stack]) -> list[Start]:
    pairs = zip(program.layouts, stacks, strict=True)
    by_slot = [layout.spread(stack.starts) for layout, stack in pairs]
    return hosts.to_devices(by_slot, program.sharding)


def _complete(compiled: Callable, *arguments: Any) -> Any:
    # Every core has a run already. LAPACK's own threads (SOAP's QR) would only spin.
    with _thread_pools().limit(limits=1, user_api="blas"):
        return jax.block_until_ready(compiled(*arguments))


@functools.cache
def _thread_pools() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # loads the LAPACK that JAX will use
    return ThreadpoolController()
