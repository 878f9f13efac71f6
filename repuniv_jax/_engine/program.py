"""The compiled program: every stack, on every device, in one jitted call."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Int, PyTree

from repuniv_jax._core.task import Data, Measures, Params
from repuniv_jax._device.mapping import over_wave
from repuniv_jax._engine.layout import Layout
from repuniv_jax._engine.learner import Learner, Start, State
from repuniv_jax._engine.stepping import take_steps

RUN_AXIS = "run"


class Leg(NamedTuple):
    """What one stack does in one call: the steps from `first` up to `stop`, then a measurement."""

    first: Int[Array, ""]
    stop: Int[Array, ""]
    measure: Bool[Array, ""] | None  # None leaves measuring out of the program


@dataclass(frozen=True)
class TrainingProgram:
    """Stacks of any shapes. States are held by slot, as each stack's layout says.

    `burst` is how many steps the devices take without the host (see `stepping`), or None on a CPU.
    """

    learners: tuple[Learner, ...]
    layouts: tuple[Layout, ...]
    mesh: Mesh
    burst: int | None = None

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(RUN_AXIS))

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, starts: list[Start]) -> list[State]:
        def on_device(starts: list[Start]) -> list[State]:
            pairs = zip(self.learners, starts, strict=True)
            return [jax.lax.map(learner.init, start) for learner, start in pairs]

        return self._on_every_device(on_device, starts)

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def advance(self, states: list[State], legs: list[Leg]) -> tuple[list[State], list[Measures]]:
        """Step counts are traced, so one compilation serves the whole sweep."""

        def on_device(states: list[State], legs: list[Leg]) -> Any:
            stacks = zip(self.learners, self.layouts, states, legs, strict=True)
            advanced = [_advance_stack(*stack, self.burst) for stack in stacks]
            return [state for state, _ in advanced], [measured for _, measured in advanced]

        return self._on_every_device(on_device, states, legs)

    @functools.partial(jax.jit, static_argnums=0)
    def train(self, starts: list[Start]) -> list[tuple[Params, Data]]:
        """Every run from its start to its last step, without measuring."""
        steps = [learner.training.steps for learner in self.learners]
        states = self.init(starts)
        if any(steps):
            states, _ = self.advance(states, [Leg(jnp.int32(0), jnp.int32(n), None) for n in steps])
        return [
            layout.collect((learner.unpacked(state.params, axis=1), state.data))
            for learner, layout, state in zip(self.learners, self.layouts, states, strict=True)
        ]

    def _on_every_device(self, function: Callable, by_slot: PyTree, *shared: PyTree) -> Any:
        split, whole = PartitionSpec(RUN_AXIS), PartitionSpec()
        specs = (split, *[whole] * len(shared))
        mapped = jax.shard_map(
            function, mesh=self.mesh, in_specs=specs, out_specs=split, check_vma=False
        )
        return mapped(by_slot, *shared)


def _advance_stack(
    learner: Learner, layout: Layout, states: State, leg: Leg, burst: int | None
) -> tuple[State, Measures]:
    """One device's share of one stack. Each wave takes all its steps while it is in cache."""
    live_waves = layout.is_live.reshape(layout.devices, layout.waves, layout.width).any(-1)
    is_live = jnp.asarray(live_waves)[jax.lax.axis_index(RUN_AXIS)]
    measure_wave = jax.jit(over_wave(learner.measure, layout.width))  # traced once

    def measure_if(is_due: Bool[Array, ""], wave: State) -> Measures:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure_wave, wave))
        return jax.lax.cond(is_due, measure_wave, lambda _: blank, wave)

    def advance_wave(states: State, index: Int[Array, ""]) -> tuple[State, Measures]:
        at = index * layout.width
        wave = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, at, layout.width), states)
        stop = jnp.where(is_live[index], leg.stop, leg.first)
        wave = take_steps(learner, wave, leg.first, stop, burst)
        measured = {} if leg.measure is None else measure_if(leg.measure & is_live[index], wave)
        # Writing back in place keeps one copy of the stack in memory, not two.
        put_back = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=at, axis=0)
        return jax.tree.map(put_back, states, wave), measured

    states, measured = jax.lax.scan(advance_wave, states, jnp.arange(layout.waves))
    return states, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), measured)
