"""The compiled program: every stack, on every device, in one jitted call.

`init`, `advance` and `train` are written for one device's share of the runs.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int

from repuniv_jax._core.task import Measures
from repuniv_jax._device.mapping import Layout, over_wave
from repuniv_jax._engine.fixed_data import Fixed
from repuniv_jax._engine.hosts import RUN_AXIS
from repuniv_jax._engine.joining import Members, take_steps_joined
from repuniv_jax._engine.step import Learner, Start, State, choose_loop


class StepRange(NamedTuple):
    """What one stack does in one call: the steps from `first` up to `stop`, then a measurement."""

    first: Int[Array, ""]
    stop: Int[Array, ""]
    measure: Bool[Array, ""] | None  # None leaves measuring out of the program
    running: Bool[Array, "devices waves width"] | None = None  # if runs can end before their stack


def step_range(first: int, stop: int, *, measure: bool = False) -> StepRange:
    return StepRange._make((np.int32(first), np.int32(stop), np.bool_(measure), None))


@dataclass(frozen=True)
class Program:
    """Stacks of any shapes. States are held by slot, as each stack's layout says."""

    learners: tuple[Learner, ...]
    layouts: tuple[Layout, ...]
    mesh: Mesh
    burst: int | None  # the steps that the devices take without the host, or None on a CPU
    joined: tuple[Members, ...] = ()

    @property
    def stepping_together(self) -> list[Members]:
        """Every stack, alone or with those that it has joined. Those get the same steps."""
        in_company = set().union(*self.joined)
        return [*self.joined, *((x,) for x in range(len(self.learners)) if x not in in_company)]

    def width_of(self, members: Members) -> int:
        return sum(self.layouts[place].width for place in members)

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(RUN_AXIS))


@functools.lru_cache(maxsize=256)
def on_every_device(function: Callable, program: Program) -> Any:
    """One of the three functions below as a jitted call, in which all devices work at once."""
    split, whole = PartitionSpec(RUN_AXIS), PartitionSpec()
    shared = {init: 0, train: 1, advance: 2}[function]  # arguments after the one that is by slot
    mapped: Any = jax.shard_map(
        functools.partial(function, program),
        mesh=program.mesh,
        in_specs=(split, *[whole] * shared),
        out_specs=split,
        check_vma=False,
    )
    mapped.__name__ = function.__name__
    return jax.jit(mapped, donate_argnums=[0] if function is advance else [])


def init(program: Program, starts: list[Start]) -> list[State]:
    pairs = zip(program.learners, starts, strict=True)
    return [jax.lax.map(learner.init, start) for learner, start in pairs]


def advance(
    program: Program, states: list[State], ranges: list[StepRange], fixed: Fixed
) -> tuple[list[State], list[Measures]]:
    """The ranges are traced, so one compilation serves the whole sweep."""
    stepped: dict[int, State] = {}
    for members in program.joined:
        assert program.burst
        learners, own = [program.learners[x] for x in members], [states[x] for x in members]
        first, stop, *_ = ranges[members[0]]
        parted = take_steps_joined(learners, own, program.burst, first, stop)
        stepped.update(zip(members, parted, strict=True))

    advanced, measures = [], []
    for place, (learner, layout) in enumerate(zip(program.learners, program.layouts, strict=True)):
        loop = (
            None if place in stepped else choose_loop(learner, fixed, layout.width, program.burst)
        )
        advance_wave = functools.partial(_advance_wave, learner, layout, loop, ranges[place], fixed)
        stack = stepped.get(place, states[place])
        stack, measured = jax.lax.scan(advance_wave, stack, jnp.arange(layout.waves))
        advanced.append(stack)
        measures.append(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), measured))
    return advanced, measures


def train(program: Program, starts: list[Start], fixed: Fixed) -> list[State]:
    """Every run from its start to its last step, without measuring."""
    states, steps = init(program, starts), [x.training.steps for x in program.learners]
    if any(steps):
        ranges = [StepRange(jnp.int32(0), jnp.int32(stop), None) for stop in steps]
        states, _ = advance(program, states, ranges, fixed)
    return [
        state._replace(params=jax.vmap(learner.weights)(state), optimizer=(), untrained=None)
        for learner, state in zip(program.learners, states, strict=True)
    ]


def _advance_wave(
    learner: Learner,
    layout: Layout,
    loop: Callable | None,  # None if its steps are taken already
    steps: StepRange,
    fixed: Fixed,
    stack: State,
    index: Int[Array, ""],
) -> tuple[State, Measures]:
    """A wave takes all its steps while it is in cache. One with no run left to train takes none."""
    width, device = layout.width, jax.lax.axis_index(RUN_AXIS)
    running = None if steps.running is None else steps.running[device, index]
    is_live = jnp.asarray(layout.is_live)[device, index] if running is None else running.any()
    wave = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, index * width, width), stack)

    if loop:
        ready = over_wave(learner.ready_to_step, width)(wave)
        stop = jnp.where(is_live, steps.stop, steps.first)
        stepped = loop(ready, steps.first, stop)._replace(data=wave.data)
        wave = stepped if running is None else jax.vmap(_kept_unless)(running, stepped, wave)

    measured = {}
    if steps.measure is not None:
        measure_one = functools.partial(learner.measure, fixed=fixed)
        measure = jax.jit(over_wave(measure_one, width))  # traced once
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, wave))
        measured = jax.lax.cond(steps.measure & is_live, measure, lambda _: blank, wave)

    # Writing back in place keeps one copy of the stack in memory, not two.
    put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * width, axis=0)
    return jax.tree.map(put, stack, wave), measured


def _kept_unless(is_running: Bool[Array, ""], stepped: State, before: State) -> State:
    return jax.tree.map(functools.partial(jnp.where, is_running), stepped, before)
