"""Stacks that take their steps as one on an accelerator, where each would launch its own kernels.

Their tasks differ only in settings that are `joinable`, so their weights may differ in name. They
are joined for one call and then parted, and so start, measure and save as they would alone.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from repuniv_jax._core.numerics import take
from repuniv_jax._core.optional_parts import has_part
from repuniv_jax._engine.step import Learner, Number, State, choose_loop

Members = tuple[int, ...]
"""Some stacks, by their places in a program."""


def stacks_to_join(learners: Sequence[Learner], steps: Sequence[object]) -> tuple[Members, ...]:
    """`steps` is equal for stacks that are at one point of training, and None for one to leave."""
    alike = defaultdict(list)
    for place, (learner, step) in enumerate(zip(learners, steps, strict=True)):
        if step is not None and _can_join(learner):
            task = learner.task
            family = task.with_traced(**dict.fromkeys(task.joinable))  # type: ignore[attr-defined]
            alike[family, learner.training, step].append(place)
    return tuple(tuple(members) for members in alike.values() if len(members) > 1)


def _can_join(learner: Learner) -> bool:
    """A fork's noise, and an optimiser from Python, would notice weights that a run lacks."""
    training = learner.training
    is_plain = not (learner.native or learner.has_forks or learner.seen_shape or learner.fixed)
    runs_to_the_end = training.stop_after is None
    is_packed = isinstance(training.optimizer, str)
    return has_part(learner.task, "joinable") and is_plain and runs_to_the_end and is_packed


def take_steps_joined(
    learners: Sequence[Learner], states: Sequence[State], burst: int, first: Number, stop: Number
) -> list[State]:
    """Each state is one wave of runs."""
    own_variants = [learner.variants or (learner.task,) for learner in learners]
    widest = max(learners, key=lambda learner: len(learner.packing.names))
    joined = dataclasses.replace(widest, variants=sum(own_variants, ()))
    first_variants = np.cumsum([0, *map(len, own_variants)])
    ends = np.cumsum([0, *(len(state.start.lr) for state in states)])

    def widened(place: int) -> State:
        start = states[place].start
        variant = jnp.full(len(start.lr), first_variants[place], jnp.int32)
        if start.variant is not None:
            variant += start.variant
        state = joined.packing.repack_within(states[place], learners[place].packing)
        return state._replace(start=start._replace(variant=variant))

    wave = jax.tree.map(lambda *each: jnp.concatenate(each), *map(widened, range(len(states))))
    wave = choose_loop(joined, {}, ends[-1], burst)(wave, first, stop)

    def parted(place: int) -> State:
        own = take(wave, slice(ends[place], ends[place + 1]))
        state = learners[place].packing.repack_within(own, joined.packing)
        return state._replace(start=states[place].start)

    return list(map(parted, range(len(states))))
