import re

import pytest

from repuniv_jax import InputError
from repuniv_jax.subleq import Machine, assemble, make_machine
from repuniv_jax.subleq.__main__ import _main, _Options


def cells(text, count):
    return assemble(text, Machine()).state[1:].tolist()[:count]


@pytest.mark.parametrize(
    "text",
    ['"3","4","-1"\n"7"', '"3"\n"4"\n"-1"\n"7"', '"3"\t"4"\t-1\t" 7"', '["3", "4", -1, "7"]'],
)
def test_quoted_integers_are_integers(text):
    assert cells(text, 5) == [3, 4, -1, 7, 0]


def test_digits_in_a_string_of_assembly_stay_characters():
    assert cells('. "34"', 2) == [ord("3"), ord("4")]


@pytest.mark.parametrize(
    ("text", "message"),
    [('"3","","6"', "missing"), ('"3","#N/A","6"', "spreadsheet's error"), ('"3";"4"', "commas")],
)
def test_quotes_hide_no_fault(text, message):
    with pytest.raises(InputError, match=message):
        assemble(text, Machine())


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("; halts\nZ Z -1\n. Z: 0", 1),
        ("Z Z\nend: SUBLEQ Z, Z, -1\n. Z: 0", 2),
        ("Z Z -1\nZ: .word 0", 2),
        ("Z Z -1 ; stop here\n. Z: 0", 1),
        ("Z Z -1 // stop\n. Z: 0", 1),
    ],
)
def test_another_dialect_is_told_how_ours_differs(text, line):
    with pytest.raises(InputError, match=f"line {line}: .* another dialect.*'#' starts a comment"):
        assemble(text, Machine())


def test_our_own_labels_may_be_another_dialects_words():
    program = "subleq word; word subleq\n; word\n. subleq: 1\nword: .word"
    assert cells(program, 11) == [9, 10, 3, 10, 9, 6, 10, 10, 9, 1, 10]
    with pytest.raises(InputError, match="unknown label 'wrd'"):
        assemble(f"{program} wrd", Machine())


@pytest.mark.parametrize("text", ["1000", "-32768", "0 " * 33, "0 " * 2048], ids=range(4))
def test_the_machine_that_is_advised_holds_the_program(text):
    with pytest.raises(InputError) as refusal:
        assemble(text, Machine())
    advised = make_machine(re.search(r"machine=(\w+)", str(refusal.value))[1])
    numbers = [int(word) for word in text.split()]
    assert assemble(text, advised).state[1 : 1 + len(numbers)].tolist() == numbers


@pytest.mark.parametrize("machine", ["8bit", "16bit"])
@pytest.mark.parametrize(
    ("text", "limit"), [("32768", "16 bits"), ("0 " * 2049, "2048")], ids=["value", "length"]
)
def test_no_machine_is_advised_where_none_would_do(text, limit, machine):
    with pytest.raises(InputError, match=f"{limit} is the most"):
        assemble(text, make_machine(machine))


def test_a_run_without_its_sweep_is_not_ignored():
    with pytest.raises(InputError, match="network=FOLDER"):
        _main(["add"], _Options(run="seed1"))


def test_the_reference_programs(reference):
    def read(name):
        return (reference / "inputs" / name).read_text()

    assert cells(read("ints_quoted.csv"), 12) == [9, 10, 3, 10, 11, 6, 0, 0, -1, 5, 0, 7]
    with pytest.raises(InputError, match="another dialect"):
        assemble(read("mnemonic.asq"), Machine())
    with pytest.raises(InputError, match="16 bits is the most"):
        assemble(read("wide.asq"), make_machine("16bit"))


@pytest.mark.parametrize("jump", ["?+1", "?+4", "(?-2)"])
def test_a_jump_from_the_dialect_where_a_question_mark_is_the_cell_itself(jump):
    with pytest.raises(InputError, match=r"line 1: .* middle of an instruction"):
        assemble(f"x x {jump}\nx x\nx x -1\n. x: 0", Machine())
    assert (
        assemble("x x ?+3\nx x ?\nx x ?-3\n. x: ?+1", Machine()).state[3:10:3].tolist() == [6] * 3
    )


@pytest.mark.parametrize("text", ["6,7,\n7,7,-1\n3,4,0", "6,7,\n7,7,\n3,4,", "1,2,3,4\n1,2,3,\n5"])
def test_an_empty_last_column_is_not_skipped(text):
    with pytest.raises(InputError, match="last column may be empty"):
        assemble(text, Machine())


@pytest.mark.parametrize("text", ["6,7,3,\n7,7,-1,\n3,4", "6,7,3\n7,7,-1\n3,4,"])
def test_a_comma_that_only_continues_a_list_or_pads_its_end(text):
    assert assemble(text, Machine()).state[1:10].tolist() == [6, 7, 3, 7, 7, -1, 3, 4, 0]


@pytest.mark.parametrize(("inputs", "is_warned"), [("12,12", True), ("11,11", False)])
def test_a_result_that_saturated_says_so(inputs, is_warned, capsys):
    _main(["multiply"], _Options(inputs=inputs, network="interpreter"))
    printed = capsys.readouterr().out
    assert ("saturated" in printed) == is_warned == ("result: 127" in printed)
