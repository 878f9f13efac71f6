"""The 804 test programs of the 8bit machine, and how a network does on them."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from repuniv_jax.study import InputError, Params, compute
from repuniv_jax.subleq._computer.interpreter import (
    is_halted,
    join_instruction,
    split_instruction,
    step,
    trace,
)
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._computer.programs import built_in_program
from repuniv_jax.subleq._model.network import is_exact
from repuniv_jax.subleq._settings import SubleqSettings

PASSED = -1
_MACHINE = Machine()
_STEP_LIMIT, _RANDOM_STEP_LIMIT = 200, 30


class Suite(NamedTuple):
    """Programs to check a network on.

    Attributes:
        kinds: What each computes.
        inputs: Each one's inputs.
        states: Each one's starting state.
        steps: For how many steps each is checked.
    """

    kinds: list[str]
    inputs: list[tuple[int, ...]]
    states: Int[np.ndarray, "program positions"]
    steps: Int[np.ndarray, "program"]


@functools.cache
def suite() -> Suite:
    """The programs, with the number of steps for which each is checked."""
    rng = np.random.default_rng(804)
    factors = [(x, y) for x in range(1, 13) for y in range(1, 13) if x * y <= _MACHINE.highest]
    written: dict[str, list[tuple[int, ...]]] = {
        "negate": [(x,) for x in range(-100, 101)],
        "add": [(k // 121 - 60, k % 121 - 60) for k in rng.choice(121**2, 300, False).tolist()],
        "countdown": [(n,) for n in range(1, 21)],
        "multiply": [*factors],
        "fibonacci": [(n,) for n in range(6, 12)],
        "divide": [(x, y) for x in (9, 35, 84, 126) for y in (3, 5, 7, 12)],
        "sqrt": [(k * k - less,) for k in range(2, 12) for less in (0, 1)],
    }
    cases = [(kind, inputs) for kind in written for inputs in written[kind]]
    states = [built_in_program(kind, _MACHINE, inputs).state for kind, inputs in cases]
    states += [_random_program(rng) for _ in range(100)]
    kinds, inputs = zip(*cases, *[("random", ())] * 100, strict=True)
    limits = np.where(np.array(kinds) == "random", _RANDOM_STEP_LIMIT, _STEP_LIMIT)
    steps = _run(_MACHINE, np.stack(states), limits)[1].sum(axis=1)
    return Suite(list(kinds), list(inputs), np.stack(states), steps)


def has_suite(machine: Machine) -> bool:
    return str(machine) == str(_MACHINE) and machine.instruction != "reverse"


def first_wrong_steps(
    task: SubleqSettings, params: Params, programs: Suite | None = None
) -> Int[Array, "program"]:
    """The step, from 1, at which the free-running network first leaves the interpreter, or -1.

    Until its first mistake a free run visits the interpreter's states, so all steps of all programs
    are checked at once. Other instruction sets run the same memory images. By default the programs
    are `suite()`.
    """
    if programs is None and not has_suite(task.machine):
        raise InputError("The suite is for the 8bit machine. Pass your own programs.")
    states, visits = visited_states(task.machine, programs or suite())
    return first_wrong_visits(is_exact(task, params, jnp.asarray(states)), visits)


def visited_states(
    machine: Machine, programs: Suite
) -> tuple[Int[np.ndarray, "state positions"], Int[np.ndarray, "program step"]]:
    """The distinct states that the programs pass through, and which is before each step, or -1."""
    states, is_checked = _run(machine, programs.states, programs.steps)
    visits = np.full(is_checked.shape, -1)
    distinct, visits[is_checked] = np.unique(states[is_checked], axis=0, return_inverse=True)
    return distinct, visits


def first_wrong_visits(is_right: Any, visits: Int[np.ndarray, "program step"]) -> Any:
    """`first_wrong_steps`, given which `visited_states` a network gets right. NumPy or JAX."""
    is_wrong = ~is_right[visits] & (visits >= 0)
    where = is_wrong.__array_namespace__().where
    return where(is_wrong.any(axis=1), is_wrong.argmax(axis=1) + 1, PASSED).astype("int32")


def _run(machine: Machine, starts: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each program's state before each step, and whether that step is taken."""
    longest = int(limits.max())
    plain, instruction = split_instruction(machine)
    with jax.core.eval_context():  # constants, also when the caller is being traced
        states, halted = compute(_interpret, (plain, longest), instruction, starts)
    return states, ~halted & (np.arange(longest) < limits[:, None])


def _interpret(
    sizes: tuple[Machine, int], instruction: Int[Array, ""], starts: Array
) -> tuple[Array, Array]:
    plain, steps = sizes
    machine = join_instruction(plain, instruction)
    visited = trace(functools.partial(step, machine), starts, steps - 1).swapaxes(0, 1)
    return visited, is_halted(machine, visited)


def _random_program(rng: np.random.Generator) -> Int[np.ndarray, "positions"]:
    """One to five instructions, whose operands are mostly data cells."""
    length, cells, code_cells = rng.integers(1, 6), _MACHINE.cells, _MACHINE.code_cells
    first_cell = np.where(rng.random((length, 2)) < 0.7, code_cells, 0)
    targets = np.where(rng.random(length) < 0.15, -1, 3 * rng.integers(length, size=length))
    state = np.zeros(_MACHINE.positions, dtype=np.int32)
    state[1 : 1 + 3 * length] = np.column_stack([rng.integers(first_cell, cells), targets]).ravel()
    state[1 + code_cells :] = rng.integers(-30, 31, cells - code_cells)
    return state
