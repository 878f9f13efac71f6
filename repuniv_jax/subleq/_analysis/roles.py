"""The positions that have a meaning in a state, such as that of mem[a]."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from repuniv_jax.subleq._computer.interpreter import decode
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.network import Batch

ROLES = ("pc", "a", "b", "c", "mem[a]", "mem[b]")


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


def role_positions(machine: Machine, states: Batch) -> Int[Array, "batch role"]:
    """Cell k is at position k + 1."""
    if machine.instruction == "reverse":
        cell = jnp.arange(len(states)) % machine.positions
        return jnp.stack([cell, machine.cells - cell], axis=1)
    pc, a, b, _ = decode(states)
    return jnp.stack([0 * pc, pc + 1, pc + 2, pc + 3, a + 1, b + 1], axis=1)


def source_positions(machine: Machine, states: Batch) -> Int[Array, "batch source"]:
    cells = jnp.broadcast_to(jnp.arange(1, machine.positions), (len(states), machine.cells))
    return jnp.hstack([role_positions(machine, states), cells])
