"""The host's handle on stacks that live on the devices."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from repuniv_jax._engine import hosts
from repuniv_jax._engine.learner import Start, State
from repuniv_jax._engine.planner import Plan, Stack, make_leg, make_program
from repuniv_jax._engine.program import Leg, Program
from repuniv_jax._task import Measures
from repuniv_jax._training import Placement


class Trainer:
    """Advances stacks in chunks. What it takes and returns is on the host, ordered by run."""

    def __init__(
        self, plan: Plan, stacks: Sequence[Stack], saved: Sequence[State | None] = ()
    ) -> None:
        self._advance, self._layouts = plan.advance, plan.program.layouts
        sharding = plan.program.sharding
        starts = [
            layout.spread(stack.starts) for layout, stack in zip(self._layouts, stacks, strict=True)
        ]
        self._states = plan.program.init(hosts.to_devices(starts, sharding))
        for index, state in enumerate(saved):
            if state is not None:
                self._states[index] = hosts.to_devices(self._layouts[index].spread(state), sharding)

    def advance(self, legs: Sequence[Leg]) -> list[Measures]:
        self._states, measured = _complete(self._advance, self._states, list(legs))
        pairs = zip(self._layouts, hosts.to_host(measured), strict=True)
        return [layout.collect(measures) for layout, measures in pairs]

    def fetch(self, stack: int, part: Callable[[State], Any] = lambda state: state) -> Any:
        leaves = part(self._states[stack])
        return jax.tree.map(lambda x: self._layouts[stack].collect(hosts.to_host(x)), leaves)


def train_to_the_end(stacks: Sequence[Stack], placement: Placement) -> list[State]:
    """Initialise and train every run, in a single jitted call."""
    program = make_program(stacks, placement)
    return _complete(_train_to_the_end, program, [stack.starts for stack in stacks])


def _complete(compiled: Callable, *arguments: Any) -> Any:
    # Every core has a run already. LAPACK's own threads (SOAP's QR) would only spin.
    with _thread_pools().limit(limits=1, user_api="blas"):
        return jax.block_until_ready(compiled(*arguments))


@functools.cache
def _thread_pools() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # loads the LAPACK that JAX will use
    return ThreadpoolController()


@functools.partial(jax.jit, static_argnums=0)
def _train_to_the_end(program: Program, starts: list[Start]) -> list[State]:
    by_slot = [layout.spread(start) for layout, start in zip(program.layouts, starts, strict=True)]
    legs = [make_leg(0, learner.training.steps, measure=False) for learner in program.learners]
    states, _ = program.advance(program.init(by_slot), legs)
    return [layout.collect(state) for layout, state in zip(program.layouts, states, strict=True)]
