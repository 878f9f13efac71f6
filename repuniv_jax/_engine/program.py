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

from repuniv_jax._core.task import Data, Measures, Params
from repuniv_jax._device.mapping import Layout, over_wave
from repuniv_jax._engine.hosts import RUN_AXIS
from repuniv_jax._engine.step import Learner, Start, State, choose_loop, data_of


class StepRange(NamedTuple):
    """What one stack does in one call: the steps from `first` up to `stop`, then a measurement."""

    first: Int[Array, ""]
    stop: Int[Array, ""]
    measure: Bool[Array, ""] | None  # None leaves measuring out of the program


def step_range(first: int, stop: int, *, measure: bool = False) -> StepRange:
    return StepRange._make((np.int32(first), np.int32(stop), np.bool_(measure)))


@dataclass(frozen=True)
class Program:
    """Stacks of any shapes. States are held by slot, as each stack's layout says."""

    learners: tuple[Learner, ...]
    layouts: tuple[Layout, ...]
    mesh: Mesh
    burst: int | None  # the steps that the devices take without the host, or None on a CPU

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(RUN_AXIS))


@functools.lru_cache(maxsize=256)
def on_every_device(function: Callable, program: Program) -> Any:
    """One of the three functions below as a jitted call, in which all devices work at once."""
    split, whole = PartitionSpec(RUN_AXIS), PartitionSpec()
    specs, overwritten = ((split, whole), [0]) if function is advance else ((split,), [])
    mapped: Any = jax.shard_map(
        functools.partial(function, program),
        mesh=program.mesh,
        in_specs=specs,
        out_specs=split,
        check_vma=False,
    )
    mapped.__name__ = function.__name__
    return jax.jit(mapped, donate_argnums=overwritten)


def init(program: Program, starts: list[Start]) -> list[State]:
    pairs = zip(program.learners, starts, strict=True)
    return [jax.lax.map(learner.init, start) for learner, start in pairs]


def advance(
    program: Program, states: list[State], ranges: list[StepRange]
) -> tuple[list[State], list[Measures]]:
    """The ranges are traced, so one compilation serves the whole sweep."""
    advanced, measures = [], []
    for learner, layout, stack, steps in zip(
        program.learners, program.layouts, states, ranges, strict=True
    ):
        advance_wave = functools.partial(_advance_wave, learner, layout, program.burst, steps)
        stack, measured = jax.lax.scan(advance_wave, stack, jnp.arange(layout.waves))
        advanced.append(stack)
        measures.append(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), measured))
    return advanced, measures


def train(program: Program, starts: list[Start]) -> list[tuple[Params, Data]]:
    """Every run from its start to its last step, without measuring."""
    states, steps = init(program, starts), [x.training.steps for x in program.learners]
    if any(steps):
        ranges = [StepRange(jnp.int32(0), jnp.int32(stop), None) for stop in steps]
        states, _ = advance(program, states, ranges)
    pairs = zip(program.learners, states, strict=True)
    return [(learner.unpacked(state.params, axis=1), data_of(state)) for learner, state in pairs]


def _advance_wave(
    learner: Learner,
    layout: Layout,
    burst: int | None,
    steps: StepRange,
    stack: State,
    index: Int[Array, ""],
) -> tuple[State, Measures]:
    """A wave takes all its steps while it is in cache. One of nothing but spares takes none."""
    width, is_live = layout.width, jnp.asarray(layout.is_live)[jax.lax.axis_index(RUN_AXIS), index]
    wave = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, index * width, width), stack)

    ready = over_wave(learner.ready_to_step, width)(wave)
    stop = jnp.where(is_live, steps.stop, steps.first)
    stepped = choose_loop(learner, width, burst)(learner, ready, steps.first, stop)
    wave = stepped._replace(data=wave.data)

    measured = {}
    if steps.measure is not None:
        measure = jax.jit(over_wave(learner.measure, width))  # traced once
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, wave))
        measured = jax.lax.cond(steps.measure & is_live, measure, lambda _: blank, wave)

    # Writing back in place keeps one copy of the stack in memory, not two.
    put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * width, axis=0)
    return jax.tree.map(put, stack, wave), measured
