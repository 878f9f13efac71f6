import contextlib
import json
import math
from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run

from repuniv_jax import InputError, subleq
from repuniv_jax.subleq import Machine, assemble, built_in_program, make_machine
from repuniv_jax.subleq._computer.programs import PROGRAMS

ANSWERS = {
    "negate": lambda x: -x,
    "add": lambda x, y: x + y,
    "countdown": lambda n: 0,
    "multiply": lambda x, y: x * y,
    "fibonacci": lambda n: round(((1 + 5**0.5) / 2) ** n / 5**0.5),
    "divide": lambda x, y: x // y,
    "sqrt": math.isqrt,
}


def final_memory(machine, states, steps):
    last = subleq.trace(partial(subleq.step, machine), np.array(states), steps)[-1]
    return np.array(last[:, 1:]), np.array(subleq.is_halted(machine, last))


def test_the_suite_has_its_kinds_and_gives_the_mathematical_answers():
    suite = subleq.suite()
    assert Counter(suite.kinds) == {
        **{"negate": 201, "add": 300, "countdown": 20, "multiply": 141, "fibonacci": 6},
        **{"divide": 16, "sqrt": 20, "random": 100},
    }
    assert len(np.unique(suite.states, axis=0)) == 804 and suite.steps.min() >= 1
    memories, halted = final_memory(Machine(), suite.states, 200)
    for kind, inputs, memory, has_halted in zip(
        suite.kinds, suite.inputs, memories, halted, strict=True
    ):
        if kind != "random":
            result = built_in_program(kind, Machine()).labels["result"]
            assert has_halted and memory[result] == ANSWERS[kind](*inputs), (kind, inputs)


def test_sort_sorts():
    machine, rng = make_machine("16bit"), np.random.default_rng(0)
    lists = [*rng.integers(-32767, 32768, (10, 8)).tolist(), [3] * 8, list(range(8, 0, -1))]
    programs = [built_in_program("sort", machine, values) for values in lists]
    memories, halted = final_memory(machine, [x.state for x in programs], 1400)
    assert halted.all()
    np.testing.assert_array_equal(
        memories[:, programs[0].labels["result"] :][:, :8], np.sort(lists)
    )


@pytest.mark.parametrize(
    ("text", "memory"),
    [
        ("3 4\n6, -7 # integers are not expanded", [3, 4, 6, -7]),
        ("A; A B\n. A:5 B:-1", [6, 6, 3, 6, 7, 6, 5, -1]),
        ("Z Z -1; . Z: ? ?+1 (? - 2)", [3, 3, -1, 4, 6, 4]),
        (
            "top:\n x x-1 top\n. x: 'a' '#' '\\n' \"hi\" -(x - 1)",
            [3, 2, 0, 97, 35, 10, 104, 105, -2],
        ),
        ("x - 1, x, -1; . x:0", [2, 3, -1, 0]),
        ("3,4,6 # was #N/A\n7 #N/A until set", [3, 4, 6, 7]),
    ],
)
def test_assembly(text, memory):
    assert assemble(text, Machine()).state.tolist() == [0, *memory] + [0] * (32 - len(memory))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loop: Z Z\nZ Z lop\n. Z:0", "line 2: unknown label 'lop'. Did you mean loop"),
        ("1 2 3\n\n128", "line 3: 128 is out of range"),
        ("Z\n" * 11 + ". Z:0", "line 11: the program needs 34 cells"),
        ("a: a\na: a", "line 2: the label a is defined twice"),
        ("a: a a a a", "line 1: an instruction has at most 3"),
        ("1 2 3.5", "line 1: cannot read"),
        (". " + "(" * 99, "nested"),
        ("# nothing", "empty"),
        ("3;4;6", "line 1: in assembly"),
        ("3,4,6\n7,,1", "line 2: a value is missing"),
        ("3,4,6\n7,#DIV/0!,1", "line 2: #DIV/0! is a spreadsheet's error"),
        ("3\r\n#N/A\r\n6", "line 2: #N/A is a spreadsheet's error"),
    ],
)
def test_errors_name_their_line(text, message):
    with pytest.raises(InputError, match=message):
        assemble(text, Machine())


@settings(max_examples=500)
@given(
    st.sampled_from([f"{x.code}\n. {x.data}" for x in PROGRAMS.values()]),
    st.integers(0, 150),
    st.integers(0, 9),
    st.text(max_size=4) | st.text("()'\";:.?-+9 \n\\", max_size=5),
)
def test_mangled_programs_give_a_state_or_an_error(text, start, length, insert):
    with contextlib.suppress(InputError):
        state = assemble(text[:start] + insert + text[start + length :], Machine()).state
        assert state.shape == (33,) and -128 <= state.min() <= state.max() <= 127


def test_the_subleq_command(tmp_path):
    product = json.loads(run("subleq", "multiply", "inputs=9,11", "format=json"))
    assert (product["result"], product["pc"], product["first_wrong_step"]) == (99, -1, None)

    (path := tmp_path / "loop.sq").write_bytes(b"\xef\xbb\xbf3 4 0\r\n1 0\r\n")
    looping = json.loads(run("subleq", path, "network=interpreter", "max_steps=70", "format=json"))
    assert (looping["steps"], looping["stop"], looping["memory"][4]) == (70, "limit", -70)

    path.write_text("H -1; . H:'H'")
    assert "input and output" in run("subleq", path, "network=interpreter")
    assert "line" in run("subleq", "sort", status=2)


def test_ones_own_file_takes_inputs_and_its_trace_has_labels(tmp_path):
    (path := tmp_path / "minus.sq").write_text("start: x result -1\nZ Z -1\n. x:0 result:0 Z:0")
    for inputs in ("inputs=result:9,x:4", "inputs=4,9"):
        printed = run("subleq", path, "network=interpreter", inputs)
        assert printed.splitlines()[1].split()[:4] == ["1", "start:0", "x:6", "result:7"]
        assert "result: 5" in printed
    assert "3 labelled data cells" in run("subleq", path, "inputs=1,2,3,4", status=2)
