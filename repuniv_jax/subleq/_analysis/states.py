"""What a state means: the roles of its positions, what a step must compute, and its kinds.

The states that the analyses try are drawn here too.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from repuniv_jax.study import InputError
from repuniv_jax.subleq._computer.interpreter import States, arithmetic, decode
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._computer.sampling import random_states

ROLES = ("pc", "a", "b", "c", "mem[a]", "mem[b]")
POINTERS = np.array([-2, -1])  # among the roles

QUANTITIES = (*ROLES, "difference", "branch")
"""What probes and patching look for, in the order of their first axis."""

STATE_KINDS = (
    "aliased operands",
    "saturation",
    "overwritten code",
    "unaligned pc",
    "operand in the instruction",
    "result near zero",
    "none of these",
)
"""The kinds of state on which a network may go wrong. A state can be of several."""


@dataclass
class Sizes:
    """How many states the analyses try. A chunk has `chunk_size` of them."""

    test_chunks: int = 160  # for the accuracy
    quick_chunks: int = 4  # of those, for each ablation and each point of a path
    attention_chunks: int = 16
    states_in_a_fold: int = 1024  # of the linear probes
    most_patched_pairs: int = 64  # for each quantity


SIZES = Sizes()


def role_names(machine: Machine) -> list[str]:
    """The labels of a probe's role axis. The last two are pointers, which must be looked up."""
    if machine.instruction == "reverse":
        return ["cell", "mirror"]
    return list(ROLES)


def source_names(machine: Machine) -> list[str]:
    """Where attention may come from: a role's position, or a fixed cell.

    `Probe.source` indexes these names.
    """
    return [*role_names(machine), *(f"cell {address}" for address in range(machine.cells))]


def role_positions(machine: Machine, states: States) -> Int[Array, "batch role"]:
    """Cell k is at position k + 1."""
    if machine.instruction == "reverse":
        cell = jnp.arange(len(states)) % machine.positions
        return jnp.stack([cell, machine.cells - cell], axis=1)
    pc, a, b, _ = decode(states)
    return jnp.stack([0 * pc, pc + 1, pc + 2, pc + 3, a + 1, b + 1], axis=1)


def source_positions(machine: Machine, states: States) -> Int[Array, "batch source"]:
    cells = jnp.broadcast_to(jnp.arange(1, machine.positions), (len(states), machine.cells))
    return jnp.hstack([role_positions(machine, states), cells])


def quantities(machine: Machine, states: States) -> Int[Array, "batch quantity"]:
    mem_a, mem_b, difference, _, jumps = arithmetic(machine, states)
    return jnp.stack([*decode(states), mem_a, mem_b, difference, jumps], axis=1)


def state_kinds(machine: Machine, states: States) -> Bool[Array, "batch state_kind"]:
    pc, a, b, _ = decode(states)
    computed = arithmetic(machine, states)
    kinds = [
        a == b,
        computed.exact != computed.result,
        b < machine.code_cells,
        pc % 3 != 0,
        ((pc <= a) & (a < pc + 3)) | ((pc <= b) & (b < pc + 3)),
        (a != b) & (jnp.abs(computed.result) <= 1),
    ]
    return jnp.stack([*kinds, ~jnp.any(jnp.stack(kinds), axis=0)], axis=1)


def held_out_states(machine: Machine, count: int) -> States:
    return random_states(machine, jax.random.key(2), count)


def separated_states(machine: Machine, key: PRNGKeyArray, count: int) -> States:
    """States whose six roles are at six positions, with independent values.

    Otherwise a probe could read one quantity off the cell of another.
    """
    if machine.instruction == "reverse":
        raise InputError("instruction=reverse has no operands to look for. Use probe_heads.")
    pc_key, cell_key, target_key, value_key = jax.random.split(key, 4)
    pc = jax.random.randint(pc_key, (count, 1), 0, machine.cells - 2)
    instruction_cells = pc + jnp.arange(3)[None]
    a, b = jnp.unstack(_free_cells(machine, cell_key, instruction_cells, 2), axis=1)
    c = jax.random.randint(target_key, (count,), 0, machine.cells)
    memory = _any_values(machine, value_key, (count, machine.cells))
    return _with(jnp.hstack([pc, memory]), instruction_cells + 1, jnp.stack([a, b, c], axis=1))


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


def _with(states: States, at: Int[Array, "batch k"], values: Int[Array, "batch k"]) -> States:
    return jnp.put_along_axis(states, at, values, axis=1, inplace=False)
