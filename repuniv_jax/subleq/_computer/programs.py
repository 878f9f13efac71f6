"""The built-in programs. Each leaves its answer in the cell labelled `result`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from repuniv_jax.study import InputError, suggest
from repuniv_jax.subleq._computer.assembler import Program, assemble
from repuniv_jax.subleq._computer.machine import Machine


class _Source(NamedTuple):
    inputs: dict[str, int]  # labels, with the values used when none are given
    code: str
    data: str


_SORT_POINTERS = ("p1", "p2", "p3", "p4", "p5", "q1", "q2", "q3", "q4")

PROGRAMS = {
    "negate": _Source({"x": 42}, "x result; Z Z -1", "x:0 result:0 Z:0"),
    "add": _Source(
        {"x": 19, "y": 23}, "x total; y total; total result; Z Z -1", "x:0 y:0 total:0 result:0 Z:0"
    ),
    "countdown": _Source({"result": 5}, "loop: one result -1; Z Z loop", "result:0 one:1 Z:0"),
    "multiply": _Source(
        {"x": 6, "y": 7},
        """
              x minus_x
        loop: minus_x result
              one y -1
              Z Z loop
        """,
        "x:0 y:0 minus_x:0 result:0 one:1 Z:0",
    ),
    "fibonacci": _Source(
        {"n": 10},
        """
        # a and -b take turns as the latest term, so one subtraction adds them.
        loop: one n in_b
              b a
              one n in_a
              a b loop
        in_a: b; a b
        in_b: b result
              Z Z -1
        """,
        "n:0 a:0 b:-1 result:0 one:1 Z:0",
    ),
    "divide": _Source(
        {"x": 100, "y": 7},
        """
              minus_one x     # so that an exact multiple does not stop early
        loop: y x -1
              minus_one result
              Z Z loop
        """,
        "x:0 y:0 result:0 minus_one:-1 Z:0",
    ),
    "sqrt": _Source(
        {"x": 50},
        """
        # The first k odd numbers sum to k squared.
              minus_one x
        loop: odd x -1
              minus_one result
              minus_two odd
              Z Z loop
        """,
        "x:0 odd:1 result:0 minus_one:-1 minus_two:-2 Z:0",
    ),
    "sort": _Source(
        {f"v{i}": value for i, value in enumerate((31, -4, 1500, 9, -260, 5, 358, 9))},
        f"""
        # Bubble sort. The operands p and q point at two neighbours, and walk along the list.
        pair: u; v; d
              p1:v0 u; q1:v1 v
              v d; p2:v0 d swap
              Z Z next
        swap: p3:v0 p4:v0; v p5:v0
              q2:v1 q3:v1; u q4:v1
        next: {"; ".join(f"minus_one {pointer}" for pointer in _SORT_POINTERS)}
              one pairs done
              Z Z pair
        done: {"; ".join(f"seven {pointer}" for pointer in _SORT_POINTERS)}
              minus_seven pairs
              one passes -1
              Z Z pair
        """,
        "result: v0:0 v1:0 v2:0 v3:0 v4:0 v5:0 v6:0 v7:0 u:0 v:0 d:0 pairs:7 passes:7 "
        "one:1 minus_one:-1 seven:7 minus_seven:-7 Z:0",
    ),
}


def built_in_program(
    name: str, machine: Machine, inputs: Sequence[int] | Mapping[str, int] | None = None
) -> Program:
    """Assemble a built-in program, with its data where the machine's code cells end.

    `name` is such as `add` or `multiply`. `inputs` replace its usual values, in order or by label.
    """
    if name not in PROGRAMS:
        raise InputError(f"There is no built-in program '{name}'. {suggest(name, PROGRAMS)}")
    defaults, code, data = PROGRAMS[name]
    if not isinstance(inputs, Mapping | None) and len(inputs) != len(defaults):
        example = ",".join(map(str, defaults.values()))
        raise InputError(f"{name} takes {len(defaults)} input(s), as in inputs={example}.")
    code_length = assemble(f"{code}\nend_of_code: . {data}", machine).labels["end_of_code"]
    padding = "0 " * (machine.code_cells - code_length)
    if not isinstance(inputs, Mapping | None):
        inputs = dict(zip(defaults, inputs, strict=True))
    return assemble(f"{code}\n. {padding}{data}", machine, {**defaults, **(inputs or {})})
