"""The loop over steps, shaped so that the host need not wait for an accelerator.

The host runs a GPU's loops. Where a loop's length is traced, or a step branches, it must wait for
the device at every step to learn what comes next. So steps go in *bursts* of a fixed length, which
it queues at once. A burst that should end early takes its spare steps and discards them.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from repuniv_jax._device.mapping import over_wave
from repuniv_jax._engine.learner import Learner, State

Step = Int[Array, ""]


def take_steps(learner: Learner, wave: State, first: Step, stop: Step, burst: int | None) -> State:
    """Take a wave of runs from step `first` up to `stop`. Without `burst`, in plain loops."""
    width, period = len(wave.start.lr), learner.refresh_every

    def plain_loop(wave: State, at: Step, end: Step) -> State:
        step = over_wave(learner.step, width, in_axes=(0, None))
        return jax.lax.fori_loop(at, end, lambda number, wave: step(wave, number), wave)

    def fixed_loop(wave: State, at: Step, end: Step) -> State:
        # Each run carries the step's number, so that all that follows from it is one kernel.
        step = over_wave(functools.partial(_step_before, learner), width, in_axes=(0, None))
        numbered = wave, jnp.full(width, at)
        with jax.named_scope("burst"):  # how benchmarks find this loop
            return jax.lax.fori_loop(0, burst, lambda _, runs: step(runs, end), numbered)[0]

    def until_pause(progress: tuple[Step, State]) -> tuple[Step, State]:
        at, wave = progress
        end = jnp.minimum(stop, at + burst) if burst else stop
        if period:
            refresh_at = at + -at % period + 1
            end = jnp.minimum(end, refresh_at)
        wave = (fixed_loop if burst else plain_loop)(wave, at, end)
        if period:
            refresh = over_wave(learner.refresh, width)
            wave = jax.lax.cond(end == refresh_at, refresh, lambda wave: wave, wave)
        return end, wave

    ready = over_wave(learner.ready_to_step, width)(wave)
    _, stepped = jax.lax.while_loop(
        lambda progress: progress[0] < stop, until_pause, (first, ready)
    )
    return stepped._replace(data=wave.data)


def _step_before(learner: Learner, run: tuple[State, Step], end: Step) -> tuple[State, Step]:
    """Take a step, and keep it only if its number is below `end`."""
    state, number = run
    stepped, keep = learner.step(state, number), functools.partial(jnp.where, number < end)
    params = jax.tree.map(keep, stepped.params, state.params)
    optimizer = jax.tree.map(keep, stepped.optimizer, state.optimizer)
    return state._replace(params=params, optimizer=optimizer), number + 1
