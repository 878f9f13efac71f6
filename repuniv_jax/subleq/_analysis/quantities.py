"""What one step must compute, and states on which those quantities can be told apart."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from repuniv_jax.study import InputError
from repuniv_jax.subleq._analysis.roles import ROLES, role_positions
from repuniv_jax.subleq._computer.interpreter import arithmetic, decode
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.network import Batch

QUANTITIES = (*ROLES, "difference", "branch")
"""What probes and patching look for, in the order of their first axis."""


def quantities(machine: Machine, states: Batch) -> Int[Array, "batch quantity"]:
    mem_a, mem_b, difference, _, jumps = arithmetic(machine, states)
    return jnp.stack([*decode(states), mem_a, mem_b, difference, jumps], axis=1)


def separated_states(machine: Machine, key: PRNGKeyArray, count: int) -> Batch:
    """States whose six roles are at six positions, with independent values.

    Otherwise a probe could read one quantity off the cell of another.
    """
    if machine.instruction == "reverse":
        raise InputError("instruction=reverse has no operands to look for. Use probe_heads.")
    pc_key, cell_key, target_key, value_key = jax.random.split(key, 4)
    pc = jax.random.randint(pc_key, (count, 1), 0, machine.cells - 2)
    a, b = jnp.unstack(_free_cells(machine, cell_key, pc + jnp.arange(3)[None], 2), axis=1)
    c = jax.random.randint(target_key, (count,), 0, machine.cells)
    memory = _any_values(machine, value_key, (count, machine.cells))
    return _with(jnp.hstack([pc, memory]), pc + jnp.arange(1, 4)[None], jnp.stack([a, b, c], 1))


def contrasting_pairs(
    machine: Machine, key: PRNGKeyArray, count: int
) -> tuple[Int[Array, "quantity pair positions"], Int[Array, "quantity pair positions"]]:
    """Bases and donors. The two states of a pair differ in one quantity, and what follows from it.

    For a role that is one token. For the difference both values are drawn anew, and for the branch
    both change their sign.
    """
    keys = jax.random.split(key, 4)
    donors, others = (separated_states(machine, x, count) for x in keys[:2])
    at = role_positions(machine, donors)
    other_cell = _free_cells(machine, keys[2], at[:, 1:] - 1, 1)
    other_values = _any_values(machine, keys[3], (count, 2))

    # For two values of the pc, one memory needs a valid instruction at each.
    other_at = role_positions(machine, others)[:, 1:4]
    two = _with(donors, other_at, jnp.take_along_axis(others, other_at, axis=1))
    two = _with(two, at[:, 1:4], jnp.take_along_axis(donors, at[:, 1:4], axis=1))
    bases = [
        _with(two, at[:, :1], others[:, :1]),
        *(_with(donors, at[:, role, None], other_cell) for role in (1, 2, 3)),
        *(_with(donors, at[:, role, None], other_values[:, :1]) for role in (4, 5)),
        _with(donors, at[:, 4:], other_values),
        _with(donors, at[:, 4:], -1 - jnp.take_along_axis(donors, at[:, 4:], axis=1)),
    ]
    return jnp.stack(bases), jnp.stack([two, *[donors] * (len(bases) - 1)])


def _free_cells(
    machine: Machine, key: PRNGKeyArray, taken: Int[Array, "batch taken"], count: int
) -> Int[Array, "batch count"]:
    """Distinct addresses that are not among those taken."""
    is_taken = (taken[:, :, None] == jnp.arange(machine.cells)[None, None]).any(axis=1)
    return jax.lax.top_k(jax.random.uniform(key, is_taken.shape) - is_taken, count)[1]


def _any_values(machine: Machine, key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "..."]:
    return jax.random.randint(key, shape, machine.lowest, machine.highest + 1)


def _with(states: Batch, at: Int[Array, "batch k"], values: Int[Array, "batch k"]) -> Batch:
    return jnp.put_along_axis(states, at, values, axis=1, inplace=False)
