"""The loop over steps, shaped so that the host need not wait for an accelerator.

The host runs a GPU's loops. Where a loop's length is traced, or a step branches, it must wait for
the device at every step to learn what comes next. So steps go in *bursts* of a fixed length, which
it queues at once. A burst that should end early takes its spare steps and discards them.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from repuniv_jax._device.mapping import over_block
from repuniv_jax._engine.learner import Learner, State

Step = Int[Array, ""]


def take_steps(learner: Learner, block: State, first: Step, stop: Step, burst: int | None) -> State:
    """Take a block of runs from step `first` up to `stop`. Without `burst`, in plain loops."""
    width, period = len(block.start.lr), learner.refresh_every

    def plain_loop(block: State, at: Step, end: Step) -> State:
        step = over_block(learner.step, width, in_axes=(0, None))
        return jax.lax.fori_loop(at, end, lambda number, block: step(block, number), block)

    def fixed_loop(block: State, at: Step, end: Step) -> State:
        # Each run carries the step's number, so that all that follows from it is one kernel.
        step = over_block(functools.partial(_step_before, learner), width, in_axes=(0, None))
        numbered = block, jnp.full(width, at)
        with jax.named_scope("burst"):  # how benchmarks find this loop
            return jax.lax.fori_loop(0, burst, lambda _, runs: step(runs, end), numbered)[0]

    def until_pause(progress: tuple[Step, State]) -> tuple[Step, State]:
        at, block = progress
        end = jnp.minimum(stop, at + burst) if burst else stop
        if period:
            refresh_at = at + -at % period + 1
            end = jnp.minimum(end, refresh_at)
        block = (fixed_loop if burst else plain_loop)(block, at, end)
        if period:
            refresh = over_block(learner.refresh, width)
            block = jax.lax.cond(end == refresh_at, refresh, lambda block: block, block)
        return end, block

    return jax.lax.while_loop(lambda progress: progress[0] < stop, until_pause, (first, block))[1]


def _step_before(learner: Learner, run: tuple[State, Step], end: Step) -> tuple[State, Step]:
    """Take a step, and keep it only if its number is below `end`."""
    state, number = run
    stepped, keep = learner.step(state, number), functools.partial(jnp.where, number < end)
    params = jax.tree.map(keep, stepped.params, state.params)
    optimizer = jax.tree.map(keep, stepped.optimizer, state.optimizer)
    return state._replace(params=params, optimizer=optimizer), number + 1
