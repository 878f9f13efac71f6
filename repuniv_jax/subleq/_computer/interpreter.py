"""The ground truth: one step of a machine, for any batch of states."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from repuniv_jax.study import OneOf, choose, unchecked_replace
from repuniv_jax.subleq._computer.machine import INSTRUCTIONS, Machine

States = Int[Array, "*batch positions"]
Step = Callable[[States], States]

_ARITHMETIC = tuple(name for name in INSTRUCTIONS if name != "reverse")


class Operands(NamedTuple):
    pc: Int[Array, "*batch"]
    a: Int[Array, "*batch"]
    b: Int[Array, "*batch"]
    c: Int[Array, "*batch"]


class Arithmetic(NamedTuple):
    mem_a: Int[Array, "*batch"]
    mem_b: Int[Array, "*batch"]
    exact: Int[Array, "*batch"]  # the difference, or addleq's sum, before it is brought into range
    result: Int[Array, "*batch"]
    jumps: Bool[Array, "*batch"]


def decode(states: States) -> Operands:
    pc = states[..., 0]
    return Operands(pc, *(_cell(states, pc + offset) for offset in range(3)))


def is_halted(machine: Machine, states: States) -> Bool[Array, "*batch"]:
    """Whether the pc has left the memory, or operand a or b is no address."""
    pc, a, b, _ = decode(states)
    if machine.instruction == "reverse":
        return jnp.zeros_like(pc, dtype=bool)
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    return (pc < 0) | (pc > machine.cells - 3) | (low < 0) | (high >= machine.cells)


def step(machine: Machine, states: States) -> States:
    """The next states: `mem[b] -= mem[a]`, then jump to c if the result is at most 0.

    A state is the pc, then the cells. A halted state stays as it is.
    """
    if machine.instruction == "reverse":
        return states[..., ::-1]
    pc, _, b, c = decode(states)
    *_, result, jumps = arithmetic(machine, states)

    position = jax.lax.broadcasted_iota(jnp.int32, states.shape, states.ndim - 1)
    written = jnp.where(position == b[..., None] + 1, result[..., None], states)
    moved = jnp.where(position == 0, jnp.where(jumps, c, pc + 3)[..., None], written)
    return unless_halted(machine, states, moved)


def arithmetic(machine: Machine, states: States) -> Arithmetic:
    """What the instruction at the pc reads and computes."""
    _, a, b, _ = decode(states)
    operands = _cell(states, a), _cell(states, b)
    computed = choose(machine.instruction, lambda name: _execute(machine, name, *operands))
    return Arithmetic(*operands, *computed)


def _execute(machine: Machine, instruction: str, mem_a: Array, mem_b: Array) -> tuple[Array, ...]:
    exact = mem_b + mem_a if instruction == "addleq" else mem_b - mem_a
    if instruction == "subleq-wrap":
        result = (exact - machine.lowest) % machine.values + machine.lowest
    else:
        result = jnp.clip(exact, machine.lowest, machine.highest)
    jumps = {"subneg": result < 0, "subzero": result == 0}.get(instruction, result <= 0)
    return exact, result, jumps


def unless_halted(machine: Machine, states: States, following: States) -> States:
    return jnp.where(is_halted(machine, states)[..., None], states, following)


def trace(advance: Step, states: States, steps: int) -> Int[Array, "steps+1 *batch positions"]:
    """The states, then those after each of `steps` steps of an interpreter or a network."""

    def record(current: States, _: None) -> tuple[States, States]:
        following = advance(current)
        return following, following

    return jnp.concatenate([states[None], jax.lax.scan(record, states, length=steps)[1]])


def split_instruction(machine: Machine) -> tuple[Machine, np.int32]:
    """A machine as a constant and a number, so that one program can serve all instruction sets."""
    if machine.instruction == "reverse":
        return machine, np.int32(0)
    return Machine(machine.cells, machine.bits), np.int32(_ARITHMETIC.index(machine.instruction))


def join_instruction(plain: Machine, instruction: Int[Array, ""]) -> Machine:
    """The inverse of `split_instruction`, for a traced number."""
    if plain.instruction == "reverse":
        return plain
    return unchecked_replace(plain, instruction=OneOf(_ARITHMETIC, instruction))


def _cell(states: States, address: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
    position = jnp.clip(address + 1, 0, states.shape[-1] - 1)
    return jnp.take_along_axis(jnp.asarray(states), position[..., None], axis=-1)[..., 0]
