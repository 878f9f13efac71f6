"""Random machine states, drawn on the device. No written program is among them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from repuniv_jax.subleq._computer.interpreter import States, arithmetic, decode, is_halted, step
from repuniv_jax.subleq._computer.machine import Machine

_SCRAMBLED_SHARE = 0.3
_MOST_STEPS_RUN = 6
_WIDEST_CLOSE_CALL = 16
_SHARE_AT_SATURATION = 0.25


class _Dice:
    """Hands out the columns of one random array, which is cheaper than many small draws."""

    def __init__(self, machine: Machine, key: PRNGKeyArray, count: int) -> None:
        drawn = jax.random.uniform(key, (count, 8 * machine.positions + 16))
        # Else XLA weighs copying the generator into each use, which takes it many seconds.
        self._unused = jax.lax.optimization_barrier(drawn)

    def uniform(self, columns: int) -> Float[Array, "count columns"]:
        drawn, self._unused = jnp.split(self._unused, [columns], axis=1)
        return drawn

    def below(self, bound: Int[Array, "count 1"] | int, columns: int = 1) -> Array:
        return (self.uniform(columns) * bound).astype(jnp.int32)


def random_states(
    machine: Machine, key: PRNGKeyArray, count: int, max_instructions: Int[Array, ""] | None = None
) -> Int[Array, "count positions"]:
    """States that can take a step, with data over the full value range.

    Most are tidy random programs, run for a few steps so that they meet overwritten code and zeroed
    cells. The rest are scrambled, with any pc, any operands and any jump target. By default,
    programs are as long as fits.
    """
    dice = _Dice(machine, key, count)
    if machine.instruction == "reverse":
        return machine.lowest + dice.below(machine.values, machine.positions)
    tidy = _run_a_little(machine, dice, _programs(machine, dice, max_instructions))
    return jnp.where(dice.uniform(1) < _SCRAMBLED_SHARE, _scrambled(machine, dice, tidy), tidy)


def scrambled_states(machine: Machine, key: PRNGKeyArray, count: int) -> States:
    """States whose pc and operands are spread evenly over the cells."""
    dice = _Dice(machine, key, count)
    return _scrambled(machine, dice, _data(machine, dice))


def with_close_calls(machine: Machine, key: PRNGKeyArray, states: States, share: float) -> States:
    """Change cell b in a share of the states, so that they only just branch, or saturate, or not.

    Such states are rare among random ones, and are where trained networks go wrong.
    """
    is_chosen, kind, size, side = jax.random.uniform(key, (4, len(states)))
    computed = arithmetic(machine, states)
    change = computed.exact - computed.mem_b
    reachable_limit = jnp.where(change > 0, machine.highest, machine.lowest - 1)
    line = jnp.where(kind < _SHARE_AT_SATURATION, reachable_limit, 0)
    # As many on each side of the line, and most of them next to it.
    distance = (_WIDEST_CLOSE_CALL**size).astype(jnp.int32)
    result = line + jnp.where(side < 0.5, distance, 1 - distance)
    value = jnp.clip(result - change, machine.lowest, machine.highest)
    is_cell_b = jnp.arange(-1, machine.cells)[None] == decode(states).b[:, None]
    changed = jnp.where(is_cell_b, value[:, None], states)
    is_kept = (is_chosen < share) & ~is_halted(machine, changed)
    return jnp.where(is_kept[:, None], changed, states)


def with_blank_memory(key: PRNGKeyArray, states: States, share: float) -> States:
    """In a share of the states, zero most of the cells that the step does not read.

    Short programs leave memory like that, and random states almost never do.
    """
    drawn = jax.random.uniform(key, (len(states), states.shape[1] + 2))
    is_chosen, fullness, luck = jnp.split(drawn, [1, 2], axis=1)
    address, pc, read = jnp.arange(-1, states.shape[1] - 1)[None], states[:, :1], decode(states)
    is_needed = (address < 0) | ((address >= pc) & (address < pc + 3))
    is_needed |= (address == read.a[:, None]) | (address == read.b[:, None])
    return jnp.where(is_needed | (is_chosen >= share) | (luck < fullness**2), states, 0)


def _data(machine: Machine, dice: _Dice) -> States:
    """Any values, but scaled down in half the states, where results near zero are common."""
    values = machine.lowest + dice.below(machine.values, machine.positions)
    return values >> jnp.where(dice.uniform(1) < 0.5, 0, 1 + dice.below(machine.bits - 2))


def _programs(machine: Machine, dice: _Dice, max_instructions: Array | None) -> States:
    room, positions = machine.code_cells // 3, machine.positions
    longest = room if max_instructions is None else jnp.minimum(room, max_instructions)
    length = 1 + dice.below(longest)
    data_cell = machine.code_cells + dice.below(machine.cells - machine.code_cells, positions)
    kind = dice.uniform(positions)
    operand = jnp.where(kind < 0.7, data_cell, dice.below(machine.cells, positions))
    target = jnp.where(kind < 0.15, -1, 3 * dice.below(length, positions))

    address = jnp.arange(-1, machine.cells)[None]
    code = jnp.where(address < 3 * length, jnp.where(address % 3 == 2, target, operand), 0)
    memory = jnp.where(address < machine.code_cells, code, _data(machine, dice))
    return jnp.where(address < 0, 3 * dice.below(length), memory)


def _run_a_little(machine: Machine, dice: _Dice, states: States) -> States:
    steps = jnp.where(dice.uniform(1) < 0.5, 0, 1 + dice.below(_MOST_STEPS_RUN))

    def advance(taken: Array, current: States) -> States:
        following = step(machine, current)
        goes_on = (taken < steps) & ~is_halted(machine, following)[:, None]
        return jnp.where(goes_on, following, current)

    return jax.lax.fori_loop(0, _MOST_STEPS_RUN, advance, states)


def _scrambled(machine: Machine, dice: _Dice, states: States) -> States:
    """Overwrite some cells with data, and put a valid instruction at a random pc."""
    memory = jnp.where(
        dice.uniform(machine.positions) < dice.uniform(1), _data(machine, dice), states
    )
    pc, address = dice.below(machine.cells - 2), jnp.arange(-1, machine.cells)[None]
    is_operand = (address == pc) | (address == pc + 1)
    memory = jnp.where(is_operand, dice.below(machine.cells, machine.positions), memory)
    any_target = (address == pc + 2) & (dice.uniform(1) < 0.5)
    memory = jnp.where(any_target, machine.lowest + dice.below(machine.values), memory)
    return jnp.where(address < 0, pc, memory)
