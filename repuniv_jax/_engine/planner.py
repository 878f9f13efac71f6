"""Choosing how a sweep is compiled: how many seeds at once, in what bursts, and whether to tune."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from repuniv_jax._core.errors import HOW_TO_SAVE_MEMORY, InputError, is_out_of_memory
from repuniv_jax._core.target import on_cpu, platform
from repuniv_jax._core.training_settings import Placement
from repuniv_jax._device import compiler
from repuniv_jax._device.compiler import Effort
from repuniv_jax._device.footprint import footprint
from repuniv_jax._device.memory import GIGABYTE, size_of, usable_bytes
from repuniv_jax._engine import hosts
from repuniv_jax._engine.kernels import choose_kernels
from repuniv_jax._engine.layout import Layout, lay_out
from repuniv_jax._engine.learner import Learner, Start, State
from repuniv_jax._engine.program import Leg, TrainingProgram

_BYTES_PER_SECOND = 3e12  # an H100's memory, which sets the pace of these small models
_SECONDS_WORTH_CARE, _SECONDS_WORTH_TUNING = 5, 240  # for each stack, which has its own kernels
_LONGEST_BURST, _SECONDS_PER_BURST = 25, 0.2


class Stack(NamedTuple):
    """Runs that share a learner. `starts` has one entry per run."""

    learner: Learner
    starts: Start

    @property
    def size(self) -> int:
        return len(self.starts.lr)


class Plan(NamedTuple):
    program: TrainingProgram
    advance: Any  # `program.advance` compiled, or `program.train`
    bytes_per_device: int
    effort: Effort
    why_no_kernel: str  # if a native one was wanted


def make_starts(
    runs: Sequence[tuple[int, int, float, float]], variants: Sequence[int] | None = None
) -> Start:
    """Stack each run's two seeds, learning rate and weight decay, and its variant if any."""
    dtypes = (np.uint32, np.uint32, np.float32, np.float32)
    columns: list[Any] = list(map(np.array, zip(*runs, strict=True), dtypes))
    return Start._make([*columns, None if variants is None else np.array(variants, np.int32), None])


def make_leg(first: int, stop: int, *, measure: bool) -> Leg:
    return Leg._make((np.int32(first), np.int32(stop), np.bool_(measure)))


@functools.lru_cache(maxsize=256)
def state_shapes(learner: Learner, runs: int) -> State:
    """The shapes of a stack's states on the host."""
    return _stacked(jax.eval_shape(learner.unpacked, _packed_shapes(learner)), runs)


def forget_shapes() -> None:
    state_shapes.cache_clear()
    _packed_shapes.cache_clear()


def max_width(placement: Placement, runs: int) -> int:
    """How many of so many runs to vmap at once, if they fit."""
    named = {"loop": 1, "vmap": runs, "auto": 1 if on_cpu() else runs}
    mapping = placement.seed_mapping
    return min(runs, mapping) if isinstance(mapping, int) else named[mapping]


def make_program(
    stacks: Sequence[Stack], placement: Placement, width: int | None = None
) -> TrainingProgram:
    sizes, learners = [stack.size for stack in stacks], tuple(stack.learner for stack in stacks)
    mesh = hosts.make_mesh(placement.devices, sum(sizes))
    layouts = lay_out(sizes, mesh.size, width or max_width(placement, max(sizes)))
    burst = None if on_cpu() else min(map(_burst, learners, layouts))
    return TrainingProgram(learners, layouts, mesh, burst)


def abstract_arguments(program: TrainingProgram) -> tuple[list[State], list[Leg]]:
    """The shapes that `program.advance` takes, to compile it before anything is allocated."""
    states = [
        _stacked(_packed_shapes(learner), layout.slots, program.sharding)
        for learner, layout in zip(program.learners, program.layouts, strict=True)
    ]
    return states, [make_leg(0, 0, measure=False)] * len(states)


def abstract_starts(program: TrainingProgram) -> list[Start]:
    """The shapes that `program.init` and `program.train` take."""
    starts = []
    for learner, state in zip(program.learners, abstract_arguments(program)[0], strict=True):
        weights = None
        if learner.is_given_weights:
            one_run = jax.eval_shape(learner.unpacked, _packed_shapes(learner).params)
            weights = _stacked(one_run, len(state.start.lr), program.sharding)
        starts.append(state.start._replace(weights=weights))
    return starts


def plan(stacks: Sequence[Stack], placement: Placement) -> Plan:
    """Compile `TrainingProgram.advance`, in narrower waves if it would not fit in memory."""
    return _fit(stacks, placement, TrainingProgram.advance, abstract_arguments)


def plan_to_the_end(stacks: Sequence[Stack], placement: Placement) -> Plan:
    """The same for `TrainingProgram.train`."""
    return _fit(
        stacks, placement, TrainingProgram.train, lambda program: [abstract_starts(program)]
    )


def compile_init(program: TrainingProgram) -> Any:
    return compiler.build(
        TrainingProgram.init, program, abstract_starts(program), effort=Effort.ONCE
    )


def memory_budget(placement: Placement, devices: Sequence[Any]) -> float:
    """The bytes to plan for on each of these local devices."""
    if isinstance(placement.memory_gb, float):
        return placement.memory_gb * GIGABYTE
    return min(usable_bytes(device, sharers=len(devices)) for device in devices)


def guess_seconds(program: TrainingProgram) -> float:
    """How long all of its training takes on an accelerator, to within a small factor."""
    return sum(
        learner.training.steps * layout.waves * _seconds_per_step(learner, layout)
        for learner, layout in zip(program.learners, program.layouts, strict=True)
    )


def _fit(
    stacks: Sequence[Stack], placement: Placement, method: Callable, arguments: Callable
) -> Plan:
    learners, why_no_kernel = choose_kernels([x.learner for x in stacks], placement.kernel)
    stacks = [Stack(learner, x.starts) for learner, x in zip(learners, stacks, strict=True)]
    program = make_program(stacks, placement)
    budget, effort = _shared_budget(placement, program.mesh), _effort(program, placement)
    while True:
        width = max(layout.width for layout in program.layouts)
        held = size_of(abstract_arguments(program)[0]) // program.mesh.size
        if held >= budget:
            raise _too_large(f"{held / GIGABYTE:.2g} GB", budget)
        compiled = _compile_if_it_fits(method, program, *arguments(program), effort=effort)
        if compiled is None:
            needed, narrower = None, width // 2
        elif (needed := bytes_needed(compiled)) <= budget:
            return Plan(program, compiled, needed, effort, why_no_kernel)
        else:  # working memory is linear in the width
            narrower = int(width * (budget - held) / (needed - held))
        if width == 1:
            raise _too_large(f"{needed / GIGABYTE:.2g} GB" if needed else "more memory", budget)
        program = make_program(stacks, placement, max(1, narrower))


def bytes_needed(compiled: Any) -> int:
    """What a compiled program takes on each device."""
    memory = compiled.memory_analysis()
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes + results


def _compile_if_it_fits(method: Callable, *arguments: Any, effort: Effort) -> Any:
    """None if compiling runs out of memory on any host. On a TPU, and in tuning, it can."""
    try:
        compiled = compiler.build(method, *arguments, effort=effort)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        compiled = None
    return None if hosts.from_every_process(np.int32(compiled is None)).any() else compiled


def _too_large(needed: str, budget: float) -> InputError:
    return InputError(
        f"This sweep needs {needed} per device, and {budget / GIGABYTE:.2g} GB is available. "
        f"{HOW_TO_SAVE_MEMORY}"
    )


def _shared_budget(placement: Placement, mesh: Mesh) -> float:
    own = memory_budget(placement, mesh.local_devices)
    return float(hosts.from_every_process(np.float32(own)).min())


def _effort(program: TrainingProgram, placement: Placement) -> Effort:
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
    state = jax.eval_shape(learner.ready_to_step, _packed_shapes(learner))
    written = footprint(learner.step, state, np.int32(0)).written
    return layout.width * written / _BYTES_PER_SECOND


@functools.lru_cache(maxsize=256)
def _packed_shapes(learner: Learner) -> State:
    starts = make_starts([(0, 0, 0, 0)], [0] if learner.variants else None)
    return jax.eval_shape(learner.init, jax.tree.map(lambda column: column[0], starts))


def _stacked(shapes: PyTree, runs: int, sharding: Any = None) -> PyTree:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((runs, *x.shape), x.dtype, sharding=sharding), shapes
    )
