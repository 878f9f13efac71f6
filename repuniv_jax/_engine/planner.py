"""Choosing how many seeds to vmap at once, from what the compiler says they need."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.sharding import Mesh

from repuniv_jax._engine import hosts
from repuniv_jax._engine.layout import lay_out
from repuniv_jax._engine.learner import Learner, Start, State
from repuniv_jax._engine.program import Leg, Program
from repuniv_jax._errors import InputError
from repuniv_jax._numerics import on_cpu
from repuniv_jax._training import Placement

GIGABYTE = 1e9
_USABLE_SHARE = 0.9


class Stack(NamedTuple):
    """Runs that share a learner. `starts` has one entry per run."""

    learner: Learner
    starts: Start

    @property
    def size(self) -> int:
        return len(self.starts.lr)


class Plan(NamedTuple):
    program: Program
    advance: Any  # `program.advance`, compiled
    bytes_per_device: int


def make_starts(runs: Sequence[tuple[int, int, float, float]]) -> Start:
    """Stack each run's two seeds, learning rate and weight decay."""
    dtypes = (np.uint32, np.uint32, np.float32, np.float32)
    return Start._make(map(np.array, zip(*runs, strict=True), dtypes))


def make_leg(first: int, stop: int, *, measure: bool) -> Leg:
    return Leg._make((np.int32(first), np.int32(stop), np.bool_(measure)))


@functools.lru_cache(maxsize=256)
def state_shapes(learner: Learner, runs: int) -> State:
    return jax.eval_shape(jax.vmap(learner.init), make_starts([(0, 0, 0, 0)] * runs))


def make_program(
    stacks: Sequence[Stack], placement: Placement, width: int | None = None
) -> Program:
    sizes = [stack.size for stack in stacks]
    mesh = hosts.make_mesh(placement.devices, sum(sizes))
    if width is None:
        named = {"loop": 1, "vmap": max(sizes), "auto": 1 if on_cpu() else max(sizes)}
        mapping = placement.seed_mapping
        width = mapping if isinstance(mapping, int) else named[mapping]
    return Program(tuple(stack.learner for stack in stacks), lay_out(sizes, mesh.size, width), mesh)


def abstract_arguments(program: Program) -> tuple[list[State], list[Leg]]:
    """The shapes that `program.advance` takes, to compile it before anything is allocated."""
    states = [
        state_shapes(learner, layout.slots)
        for learner, layout in zip(program.learners, program.layouts, strict=True)
    ]
    placed = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=program.sharding), states
    )
    return placed, [make_leg(0, 0, measure=False)] * len(states)


def plan(stacks: Sequence[Stack], placement: Placement) -> Plan:
    """Compile the program, with narrower blocks of seeds if it would not fit in memory."""
    program = make_program(stacks, placement)
    budget = _budget(placement, program.mesh)
    while True:
        advance = Program.advance.lower(program, *abstract_arguments(program)).compile()
        memory: Any = advance.memory_analysis()
        held, working = memory.argument_size_in_bytes, memory.temp_size_in_bytes
        if held + working <= budget:
            return Plan(program, advance, held + working)
        width = max(layout.width for layout in program.layouts)
        if width == 1 or held >= budget:
            raise InputError(
                f"This sweep needs {(held + working / width) / GIGABYTE:.2g} GB per device, and "
                f"{budget / GIGABYTE:.2g} GB is available. Use fewer seeds, more devices, a "
                "smaller model or batch, or raise memory_gb."
            )
        # Working memory is linear in the width.
        program = make_program(stacks, placement, max(1, int(width * (budget - held) / working)))


def _budget(placement: Placement, mesh: Mesh) -> float:
    if isinstance(placement.memory_gb, float):
        return placement.memory_gb * GIGABYTE
    if statistics := mesh.local_devices[0].memory_stats():
        available = statistics["bytes_limit"]
    else:
        available = psutil.virtual_memory().available / len(mesh.local_devices)
    return _USABLE_SHARE * float(hosts.from_every_process(np.float32(available)).min())
