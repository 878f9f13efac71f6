"""Where in the residual stream each quantity makes a difference to the answer."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax.study import Params, full_precision
from repuniv_jax.subleq._analysis.quantities import contrasting_pairs
from repuniv_jax.subleq._analysis.roles import ROLES, role_positions
from repuniv_jax.subleq._computer.interpreter import step
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.network import (
    chunk_size,
    read_out,
    run_hooked_network,
    stream_names,
)
from repuniv_jax.subleq._settings import SubleqSettings

ANSWERS = ("next pc", "written value")
_MOST_PAIRS, _FEWEST_PAIRS = 64, 8


class Pairs(NamedTuple):
    bases: Int[Array, "quantity pair positions"]
    donors: Int[Array, "quantity pair positions"]
    roles: Int[Array, "quantity pair role"]  # the donors' positions
    answers_at: Int[Array, "quantity pair answer"]
    wanted: Int[Array, "quantity pair answer"]  # the donors' answers
    differs: Bool[Array, "quantity pair answer"]  # from the bases'


@full_precision
def patching_effects(
    task: SubleqSettings, params: Params
) -> Float[Array, "quantity depth role answer"]:
    """Run one state with the residual stream of another, at one depth and position.

    The two states differ in one quantity. There are 64 such pairs, or fewer on a large machine.

    The result is the share of pairs in which the answer becomes the other state's, among those
    whose answers differ, or NaN if none do. Its axes follow `QUANTITIES`, depth as for
    `linear_probes`, `role_names`, and the answer: the next pc, then the value written to cell b.
    """
    return effects_on(task, params, states_for_patching(task.machine))


def states_for_patching(machine: Machine) -> Pairs:
    count = min(_MOST_PAIRS, max(_FEWEST_PAIRS, chunk_size(machine)))
    bases, donors = contrasting_pairs(machine, jax.random.key(4), count)
    roles = jax.vmap(functools.partial(role_positions, machine))(donors)
    at = roles[..., [0, ROLES.index("mem[b]")]]
    own, wanted = jnp.take_along_axis(step(machine, jnp.stack([bases, donors])), at[None], axis=-1)
    return Pairs(bases, donors, roles, at, wanted, wanted != own)


def effects_on(
    task: SubleqSettings, params: Params, pairs: Pairs
) -> Float[Array, "quantity depth role answer"]:
    return jax.lax.map(functools.partial(_effects, task, params), pairs)


def _effects(task: SubleqSettings, params: Params, pairs: Pairs) -> Float[Array, "depth role 2"]:
    machine, names = task.machine, stream_names(task)
    _, donated = run_hooked_network(task, params, pairs.donors)

    def effect(place: Int[Array, "2"]) -> Float[Array, "answer"]:
        depth, role = place
        is_here = jax.nn.one_hot(pairs.roles[:, role], machine.positions, dtype=bool)[..., None]
        hooks = {
            name: functools.partial(_patched, is_here & (depth == index), donated[name])
            for index, name in enumerate(names)
        }
        outputs, _ = run_hooked_network(task, params, pairs.bases, hooks)
        answers = jnp.take_along_axis(outputs, pairs.answers_at[..., None], axis=1)
        return jnp.mean(read_out(machine, answers) == pairs.wanted, axis=0, where=pairs.differs)

    places = jnp.array(list(np.ndindex(len(names), len(ROLES))))
    return jax.lax.map(effect, places).reshape(len(names), len(ROLES), len(ANSWERS))


def _patched(where: Bool[Array, "pair positions 1"], donated: Array, own: Array) -> Array:
    return jnp.where(where, donated, own)
