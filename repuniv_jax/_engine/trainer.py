"""Fitting stacks into the devices' memory, compiling their program, and advancing it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from repuniv_jax._config.declared import Placement
from repuniv_jax._core.errors import HOW_TO_SAVE_MEMORY, InputError
from repuniv_jax._core.numerics import on_cpu, platform
from repuniv_jax._core.task import Measures
from repuniv_jax._device import compiling, waves
from repuniv_jax._device.compiling import Effort
from repuniv_jax._device.cores import one_thread_for_blas
from repuniv_jax._device.mapping import Layout
from repuniv_jax._engine import hosts
from repuniv_jax._engine.joining import stacks_to_join
from repuniv_jax._engine.kernels import choose_kernels
from repuniv_jax._engine.program import (
    Program,
    StepRange,
    advance,
    init,
    on_every_device,
    step_range,
    train,
)
from repuniv_jax._engine.stacks import Stack, fixed_data_of, packed_shapes, stacked_shapes
from repuniv_jax._engine.step import Learner, Start, State, step

_BYTES_PER_SECOND = 3e12  # an H100's memory, which sets the pace of these small models
_SECONDS_WORTH_CARE, _SECONDS_WORTH_TUNING = 5, 240  # for each stack, which has its own kernels
_LONGEST_BURST, _SECONDS_PER_BURST = 25, 0.2


class Trainer:
    """The host's handle on stacks. What it takes and returns is on the host, ordered by run.

    Making one compiles, and allocates nothing. Then `start` it and `advance` it, or, if it was
    made `in_one_call`, call `train`.
    """

    def __init__(
        self, stacks: Sequence[Stack], placement: Placement, *, in_one_call: bool = False
    ) -> None:
        self._stacks, sizes = stacks, [len(stack.runs) for stack in stacks]
        learners, self.why_no_kernel = choose_kernels([x.learner for x in stacks], placement.kernel)
        self._fixed = {digest: x for stack in stacks for digest, x in stack.fixed.items()}
        fixed = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._fixed)
        reached = [(stack.step, stack.next_measurement) for stack in stacks]
        program_at = functools.partial(make_program, learners, sizes, placement, reached=reached)

        def call_at(width: int) -> tuple[Any, ...]:
            program = program_at(width)
            if in_one_call:
                return on_every_device(train, program), self._start_shapes(program), fixed
            return on_every_device(advance, program), *shapes_to_advance(program), fixed

        widest = program_at(waves.max_width(placement.seed_mapping, sum(sizes)))
        own_budget = waves.memory_budget(placement.memory_gb, widest.mesh.local_devices)
        budget = float(hosts.from_every_process(np.float32(own_budget)).min())
        held = waves.size_of(shapes_to_advance(widest)[0]) // widest.mesh.size
        held += waves.size_of(fixed)
        _check_fit(held, budget)
        self.effort = choose_effort(widest, placement)
        width = max(map(widest.width_of, widest.stepping_together))
        width, self.compiled = waves.compile_widest(
            call_at, width, budget, self.effort, held, hosts.on_any_host
        )
        self.program, self.bytes_per_device = program_at(width), waves.bytes_needed(self.compiled)
        _check_fit(self.bytes_per_device, budget)

    @property
    def burst(self) -> int:
        """Advancing by a multiple of this wastes no steps."""
        return self.program.burst or 1

    def start(self) -> None:
        """Move the stacks' states to the devices. A stack without one starts from step 0."""
        self._place_fixed_data()
        self._states: list[Any] = [None] * len(self._stacks)
        if any(stack.state is None for stack in self._stacks):
            self._states = self.compile_init()(self._placed_starts())
        for index, stack in enumerate(self._stacks):
            if stack.state is not None:
                by_slot = self.program.layouts[index].spread(stack.learner.packed(stack.state))
                self._states[index] = hosts.to_devices(by_slot, self.program.sharding)
                stack.state = None

    def advance(self, ranges: Sequence[StepRange]) -> list[Measures]:
        running = [stack.running for stack in self._stacks]
        self._states, measured = self._call(self._states, _for_runs(self.program, ranges, running))
        return self._by_run(measured)

    def fetch(self, stack: int, part: Callable[[State], Any] = lambda state: state) -> Any:
        layout, leaves = self.program.layouts[stack], part(self._states[stack])
        by_run = jax.tree.map(lambda x: layout.collect(hosts.to_host(x)), leaves)
        return self.program.learners[stack].unpacked(by_run, axis=1)

    def train(self) -> list[State]:
        """Each stack's last states, without the optimiser's."""
        self._place_fixed_data()
        return self._by_run(self._call(self._placed_starts()))

    def compile_init(self) -> Any:
        call = on_every_device(init, self.program), self._start_shapes(self.program)
        return compiling.build(*call, effort=Effort.ONCE)

    def _call(self, *arguments: Any) -> Any:
        with one_thread_for_blas():  # for the QR in SOAP
            return jax.block_until_ready(self.compiled(*arguments, self._placed_fixed))

    def _place_fixed_data(self) -> None:
        everywhere = NamedSharding(self.program.mesh, PartitionSpec())
        self._placed_fixed = hosts.to_devices(self._fixed, everywhere)

    def _by_run(self, by_slot: list[Any]) -> list[Any]:
        pairs = zip(self.program.layouts, hosts.to_host(by_slot), strict=True)
        return [layout.collect(arrays) for layout, arrays in pairs]

    def _placed_starts(self) -> list[Start]:
        pairs = zip(self.program.layouts, self._stacks, strict=True)
        by_slot = [layout.spread(stack.starts) for layout, stack in pairs]
        return hosts.to_devices(by_slot, self.program.sharding)

    def _start_shapes(self, program: Program) -> list[Start]:
        return [
            stacked_shapes(stack.first_start, layout.run_in_slot.size, program.sharding)
            for layout, stack in zip(program.layouts, self._stacks, strict=True)
        ]


def make_program(
    learners: Sequence[Learner],
    sizes: Sequence[int],
    placement: Placement,
    most: int,
    reached: Sequence[object] = (),
) -> Program:
    """Each stack is dealt out from the device at which the one before stopped.

    `reached` is equal for stacks that are at the same point of training.
    """
    mesh, layouts = hosts.make_mesh(placement.devices, sum(sizes)), []
    for index, runs in enumerate(sizes):
        width = waves.wave_width(math.ceil(runs / mesh.size), most)
        layouts.append(Layout(runs, width, mesh.size, sum(sizes[:index]) % mesh.size))
    if on_cpu():
        return Program(tuple(learners), tuple(layouts), mesh, None)
    program = Program(tuple(learners), tuple(layouts), mesh, min(map(_burst, learners, layouts)))
    points = zip(reached or [0] * len(sizes), layouts, strict=True)
    joinable = stacks_to_join(learners, [x if layout.waves == 1 else None for x, layout in points])
    fitting = tuple(members for members in joinable if program.width_of(members) <= most)
    return dataclasses.replace(program, joined=fitting)


def shapes_to_advance(program: Program) -> tuple[list[State], list[StepRange]]:
    states = [
        stacked_shapes(packed_shapes(learner), layout.run_in_slot.size, program.sharding)
        for learner, layout in zip(program.learners, program.layouts, strict=True)
    ]
    running = [np.ones(layout.runs, bool) for layout in program.layouts]
    return states, _for_runs(program, [step_range(0, 0)] * len(states), running)


def _for_runs(
    program: Program, ranges: Sequence[StepRange], running: Sequence[np.ndarray]
) -> list[StepRange]:
    marks: list[Any] = [
        None if learner.training.stop_after is None else layout.mark(own)
        for learner, layout, own in zip(program.learners, program.layouts, running, strict=True)
    ]
    return [steps._replace(running=mark) for steps, mark in zip(ranges, marks, strict=True)]


def choose_effort(program: Program, placement: Placement) -> Effort:
    """It goes by a sweep's whole length, so that a resumed sweep keeps its kernels."""
    if not any(learner.training.steps for learner in program.learners):
        return Effort.ONCE
    if platform() != "gpu":
        return Effort.PLAIN
    seconds, stacks = guess_seconds(program), len(program.learners)
    is_long = seconds > _SECONDS_WORTH_TUNING * stacks
    if is_long if placement.autotune == "auto" else placement.autotune:
        return Effort.TUNED
    if any(learner.training.precision == "bfloat16x6" for learner in program.learners):
        return Effort.SPLIT
    return Effort.HASTY if seconds < _SECONDS_WORTH_CARE * (stacks - 1) else Effort.PLAIN


def guess_seconds(program: Program) -> float:
    """How long all of its training takes on an accelerator, to within a small factor."""
    return sum(
        learner.training.steps * layout.waves * _seconds_per_step(learner, layout)
        for learner, layout in zip(program.learners, program.layouts, strict=True)
    )


def _burst(learner: Learner, layout: Layout) -> int:
    """A length that wastes few steps between measurements and refreshes, and lets Ctrl-C in."""
    affordable = _SECONDS_PER_BURST / _seconds_per_step(learner, layout)
    longest = int(np.clip(affordable, 2, _LONGEST_BURST))
    if learner.refresh_every:
        longest = min(longest, learner.refresh_every // 2)
    every = learner.training.measure_every
    return math.ceil(every / math.ceil(every / longest))


def _seconds_per_step(learner: Learner, layout: Layout) -> float:
    """A guess for one wave on an accelerator."""
    state = jax.eval_shape(learner.ready_to_step, packed_shapes(learner))
    fixed = fixed_data_of(learner.task).arrays or None
    written = waves.footprint(functools.partial(step, learner), state, np.int32(0), fixed).written
    return layout.width * (written - waves.size_of(fixed)) / _BYTES_PER_SECOND


def _check_fit(needed: int, budget: float) -> None:
    if needed > budget:
        raise InputError(
            f"This sweep needs {needed / waves.GIGABYTE:.2g} GB per device, and "
            f"{budget / waves.GIGABYTE:.2g} GB is available. {HOW_TO_SAVE_MEMORY}"
        )
