"""Running one program on the interpreter or a network, and telling what happened."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from repuniv_jax.subleq._computer.interpreter import Step, arithmetic, is_halted, step, trace
from repuniv_jax.subleq._computer.machine import Machine

_STEPS_PER_CALL = 50


class Execution(NamedTuple):
    machine: Machine
    states: Int[np.ndarray, "steps+1 positions"]
    expected: Int[np.ndarray, "steps positions"]  # the interpreter's step from each state

    @property
    def steps(self) -> int:
        return len(self.expected)

    @property
    def first_wrong_step(self) -> int | None:
        wrong = np.flatnonzero((self.states[1:] != self.expected).any(axis=1))
        if len(wrong):
            return int(wrong[0]) + 1
        return None

    @property
    def stop(self) -> str:
        """`pc` or `operand` if that left the memory, else `limit`."""
        if not 0 <= self.states[-1, 0] <= self.machine.cells - 3:
            return "pc"
        if is_halted(self.machine, jax.numpy.array(self.states[-1])):
            return "operand"
        return "limit"

    @property
    def saturated_steps(self) -> list[int]:
        """The steps, from 1, whose true result lay outside the machine's range."""
        found = jax.jit(functools.partial(arithmetic, self.machine))(self.states[:-1])
        return (np.flatnonzero(np.not_equal(found.exact, found.result)) + 1).tolist()

    def as_json(self) -> dict[str, Any]:
        pc, *memory = self.states[-1].tolist()
        outcome: dict[str, Any] = {"stop": self.stop, "first_wrong_step": self.first_wrong_step}
        outcome["saturated_steps"] = self.saturated_steps
        return {"memory": memory, "pc": pc, "steps": self.steps, **outcome}

    def as_text(self, labels: Mapping[str, int]) -> str:
        """A line for each step. An address that has a label is shown with it."""
        names = {address: name for name, address in reversed(list(labels.items()))}
        rows, effects = [["step", "pc", "a", "b", "c"]], ["effect"]
        for number, (before, after) in enumerate(itertools.pairwise(self.states), start=1):
            pc = before[0]
            addresses = (pc, *before[pc + 1 : pc + 4])
            rows.append(
                [str(number), *(f"{names[x]}:{x}" if x in names else str(x) for x in addresses)]
            )
            effects.append(_changes(before, after))
        widths = [max(6, *map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            f"{' '.join(map(str.rjust, row, widths))}  {effect}"
            for row, effect in zip(rows, effects, strict=True)
        ]
        wrong = self.first_wrong_step
        if wrong:
            right = _changes(self.states[wrong - 1], self.expected[wrong - 1])
            lines.insert(wrong + 1, f"       ^ first leaves the interpreter, which gives: {right}")
        memory = self.states[-1, 1:]
        return "\n".join([*lines, self._ending(), f"memory: {' '.join(map(str, memory))}"])

    def _ending(self) -> str:
        pc, *memory = self.states[-1].tolist()
        if self.stop == "limit":
            return f"Still running after max_steps={self.steps}, at pc {pc}."
        halted = f"Halted after {self.steps} step"
        if self.steps != 1:
            halted += "s"
        if self.stop == "pc":
            return f"{halted}: pc is {pc}."
        operands = memory[pc : pc + 2]
        ending = f"{halted}: at pc {pc}, the operands {operands} are not both addresses."
        if -1 in operands:
            ending += " Other machines use -1 for input and output; these have none."
        return ending


def execute(
    machine: Machine, advance: Step, state: Int[np.ndarray, "positions"], max_steps: int
) -> Execution:
    run = jax.jit(lambda start: trace(advance, start[None], _STEPS_PER_CALL)[1:, 0])
    halted = jax.jit(functools.partial(is_halted, machine))
    chunks = [state[None]]
    while (len(chunks) - 1) * _STEPS_PER_CALL < max_steps and not halted(chunks[-1][-1]):
        chunks.append(np.asarray(run(chunks[-1][-1])))
    states = np.concatenate(chunks)
    steps = min(max_steps, int(np.sum(~np.asarray(halted(states)))))
    expected = jax.jit(functools.partial(step, machine))(states[:steps])
    return Execution(machine, states[: steps + 1], np.asarray(expected))


def _changes(before: np.ndarray, after: np.ndarray) -> str:
    changed = np.flatnonzero(before[1:] != after[1:])
    writes = [f"mem[{k}] {before[k + 1]} -> {after[k + 1]}" for k in changed[:3]]
    if len(changed) > len(writes):
        writes.append(f"and {len(changed) - len(writes)} more")
    return ", ".join([*writes, f"pc -> {after[0]}"])
