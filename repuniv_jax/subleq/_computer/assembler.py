"""Program text to memory: lists of integers, or assembly after Oleg Mazonka's syntax."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from repuniv_jax.study import InputError, shorten, suggest
from repuniv_jax.subleq._computer.machine import MAX_BITS, MAX_CELLS, Machine

_TOKEN = re.compile(
    r"""(?P<skip>[^\S\n]+|,|\#[^\n]*) | (?P<end>[\n;]) | (?P<label>[A-Za-z_]\w*[^\S\n]*:)
    | (?P<name>[A-Za-z_]\w*) | (?P<number>[0-9]+(?![\w.])) | (?P<character>'(?:\\.|[^\\\n])')
    | (?P<string>"(?:\\.|[^"\\\n])*") | (?P<symbol>[-+()?.]) | (?P<unknown>\S+)""",
    re.VERBOSE,
)
_SPREADSHEET_ERROR = re.compile(r"[^#]*(#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!))\s*(,|$)")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_QUOTED_FIELD = re.compile(r'(?<![^\s,;\[])" *([-+]?[0-9]+|#[A-Z][A-Z/0!?]+|) *"(?![^\s,;\]])')
# What other dialects write. Where a word is captured, ours would need a label of that name.
_FOREIGN = re.compile(
    r"(?:^|:)\s*(subleq)\s|\.(word|byte|data|text|org|dw|db)\b|^\s*;\s*([A-Za-z]\w*)"
    r"|;\s*([A-Za-z]\w*) ([A-Za-z]\w*)|//",
    re.IGNORECASE,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "0": "\0"}
_MAX_NESTING = 32
_MAX_DIGITS = 30


class Program(NamedTuple):
    """A starting state (pc 0, then the memory), and the address of each label.

    Attributes:
        state: The pc, then the cells.
        labels: Addresses by name.
    """

    state: Int[np.ndarray, "positions"]
    labels: dict[str, int]


class _Token(NamedTuple):
    kind: str
    text: str
    line: int
    starts_operand: bool  # a sign with space before it and none after, as in `Z Z -1`


@dataclass
class _Cell:
    """A constant plus signed labels: with only + and -, every expression is one."""

    line: int
    constant: int = 0
    labels: list[tuple[int, str]] = field(default_factory=list)
    is_relative: bool = False  # whether it was written with `?`


def assemble(text: str, machine: Machine, inputs: Mapping[str, int] | None = None) -> Program:
    """Load integers or assembly at address 0. `inputs` replace the values at labels.

    Example:
        >>> assemble("x x -1\\n. x: 7", Machine()).state[:5].tolist()
        [0, 3, 3, -1, 7]
    """
    try:
        state, labels = _load(text, machine)
    except InputError:
        _check_dialect(text)
        raise
    for name, value in (inputs or {}).items():
        if labels.get(name, machine.cells) >= machine.cells:
            raise InputError(f"no cell has the label '{name}'. {suggest(name, labels)}")
        state[1 + labels[name]] = _in_range(value, machine, f"input {name}")
    return Program(state, labels)


def data_labels(text: str, machine: Machine) -> list[str]:
    """The labels in a program's data statements, in order."""
    if not assemble(text, machine).labels:
        return []
    statements = [x for x in _statements(text) if any(t.text == "." for t in x)]
    return [t.text[:-1].strip() for tokens in statements for t in tokens if t.kind == "label"]


def _load(text: str, machine: Machine) -> Program:
    labels: dict[str, int] = {}
    cells = _integers(text) or _assembly(text, labels)
    if not cells:
        raise InputError("the program is empty. Write integers or assembly.")
    if len(cells) > machine.cells:
        if len(cells) <= MAX_CELLS:
            larger = f", or choose machine={len(cells)}x{MAX_BITS}bit"
        else:
            larger = f": {MAX_CELLS} is the most that any machine has"
        raise InputError(
            f"line {cells[machine.cells].line}: the program needs {len(cells)} cells, and machine "
            f"{machine} has {machine.cells}. Shorten it{larger}."
        )
    state = np.zeros(machine.positions, dtype=np.int32)
    for address, cell in enumerate(cells):
        state[1 + address] = _in_range(_value(cell, labels), machine, f"line {cell.line}")
    return Program(state, labels)


def _check_dialect(text: str) -> None:
    """Another dialect fails in ours for reasons that would only mislead."""
    code = re.sub(r""""[^"\n]*"|#.*""", "", text)
    labels = set(re.findall(r"\b(\w+)\s*:", code))
    for line, written in enumerate(code.split("\n"), start=1):
        if any(labels.isdisjoint(sign.groups()) for sign in _FOREIGN.finditer(written)):
            raise InputError(
                f"line {line}: '{shorten(written, 40)}' is in another dialect of SUBLEQ. In ours, "
                "an instruction is its operands alone (x x -1), data follows a dot (. x: 4), '#' "
                "starts a comment, and ';' separates instructions."
            ) from None


def _integers(text: str) -> list[_Cell]:
    """The cells of a plain list of integers, or none if the text is anything else."""
    lines = _QUOTED_FIELD.sub(r"\1", text).split("\n")
    uncommented = [written.partition("#")[0] for written in lines]
    words = [re.findall(r"[^\s,;\[\]]+", written) for written in uncommented]
    if not all(_INTEGER.fullmatch(word) for listed in words for word in listed):
        return []
    for line, written in enumerate(lines, start=1):
        _check_integers(written, line)
    _check_last_column(uncommented)
    if any(";" in written for written in uncommented):
        return []
    return [_Cell(line, _integer(x, line)) for line, listed in enumerate(words, 1) for x in listed]


def _check_integers(written: str, line: int) -> None:
    """Refuse a line of integers whose addresses are in doubt."""
    error = _SPREADSHEET_ERROR.match(written)
    if error:  # as a comment, it would shift addresses
        raise InputError(f"line {line}: {error[1]} is a spreadsheet's error. Write a number.")
    numbers = written.partition("#")[0].strip()
    if re.search(r"(^|,)\s*,", numbers):
        raise InputError(f"line {line}: a value is missing before a comma. Write 0 if you mean it.")
    if re.fullmatch(r"[-+0-9]+(;\s*[-+0-9]+)+;?", numbers):
        raise InputError(
            f"line {line}: in assembly, each of these numbers would be a whole instruction. "
            "Separate plain integers with commas or spaces."
        )


def _check_last_column(lines: list[str]) -> None:
    """A comma at the end of a line continues a list, unless it leaves a row's last cell empty."""
    rows = [(line, text.strip()) for line, text in enumerate(lines, start=1) if text.strip()]
    if any("[" in text for _, text in rows):
        return
    closed = [text for _, text in rows if not text.endswith(",")]
    is_a_list = all(text.endswith(",") for _, text in rows[:-1])
    for line, text in rows[:-1]:
        columns = text.count(",") + 1
        is_short = columns == 3 or any(other.count(",") + 1 == columns for other in closed)
        if text.endswith(",") and (is_short or not is_a_list):
            raise InputError(
                f"line {line}: its last column may be empty, which would shift every later "
                "address. Write 0 there if you mean it, or else remove the last comma."
            )


def _assembly(text: str, labels: dict[str, int]) -> list[_Cell]:
    cells: list[_Cell] = []
    instructions = []
    for tokens in _statements(text):
        start, line = len(cells), tokens[0].line
        is_data = False
        while tokens:
            token = tokens[0]
            if token.text == "." and len(cells) == start and not is_data:
                is_data = True
                tokens.pop(0)
            elif token.kind == "label":
                name = tokens.pop(0).text[:-1].strip()
                if name in labels:
                    raise InputError(f"line {line}: the label {name} is defined twice. Rename one.")
                labels[name] = len(cells)
            elif token.kind == "string":
                cells += [_Cell(line, code) for code in _character_codes(tokens.pop(0).text)]
            else:
                cells.append(_Cell(line))
                _add_sum(cells[-1], 1, tokens, next_address=len(cells), depth=0)
        operands = len(cells) - start
        if is_data or operands == 0:
            continue
        if operands > 3:
            raise InputError(
                f"line {line}: an instruction has at most 3 operands, and this has {operands}. "
                "Start data with '.', and separate instructions with ';'."
            )
        if operands == 1:  # `A` is short for `A A`
            cells.append(cells[start])
        if operands < 3:  # and `A B` goes on to the next instruction
            cells.append(_Cell(line, start + 3))
        instructions.append(start)
    _check_jumps(cells, instructions, labels)
    return cells


def _check_jumps(cells: list[_Cell], instructions: list[int], labels: Mapping[str, int]) -> None:
    """Elsewhere `?` is the cell's own address, and every such jump would land one cell too far."""
    for start in instructions:
        jump = cells[start + 2]
        target = _value(jump, labels)
        if jump.is_relative and target not in instructions and (target - start) % 3:
            raise InputError(
                f"line {jump.line}: this jumps to cell {target}, into the middle of an "
                "instruction. Here ? is the address of the next cell, so the next instruction is "
                "?, not ?+1."
            )


def _statements(text: str) -> Iterator[list[_Token]]:
    line, statement = 1, list[_Token]()
    padded = f" {text}\n"
    for match in _TOKEN.finditer(padded):
        if match.lastgroup == "unknown":
            raise InputError(f"line {line}: cannot read '{shorten(match[0])}'. Check its spelling.")
        if match.lastgroup == "end":
            if statement:
                yield statement
            line, statement = line + (match[0] == "\n"), []
        elif match.lastgroup != "skip":
            before, after = padded[match.start() - 1], padded[match.end()]
            is_detached = (before.isspace() or before == ",") and not after.isspace()
            statement.append(_Token(match.lastgroup or "", match[0], line, is_detached))


def _add_sum(cell: _Cell, sign: int, tokens: list[_Token], next_address: int, depth: int) -> None:
    """Consume one expression, and add it to the cell."""
    _add_term(cell, sign, tokens, next_address, depth)
    while tokens and tokens[0].text in ("+", "-") and (depth or not tokens[0].starts_operand):
        _add_term(cell, sign, tokens, next_address, depth)


def _add_term(cell: _Cell, sign: int, tokens: list[_Token], next_address: int, depth: int) -> None:
    while tokens and tokens[0].text in ("+", "-"):
        if tokens.pop(0).text == "-":
            sign = -sign
    if not tokens:
        raise InputError(f"line {cell.line}: the last operand is unfinished. Complete it.")
    kind, text, *_ = tokens.pop(0)
    if kind == "name":
        cell.labels.append((sign, text))
    elif kind == "number":
        cell.constant += sign * _integer(text, cell.line)
    elif kind == "character":
        cell.constant += sign * _character_codes(text)[0]
    elif text == "?":
        cell.constant += sign * next_address
        cell.is_relative = True
    elif text == "(" and depth < _MAX_NESTING:
        _add_sum(cell, sign, tokens, next_address, depth + 1)
        if not tokens or tokens.pop(0).text != ")":
            raise InputError(f"line {cell.line}: a parenthesis is left open. Close it.")
    elif text == "(":
        raise InputError(f"line {cell.line}: over {_MAX_NESTING} nested parentheses. Use fewer.")
    else:
        raise InputError(f"line {cell.line}: '{shorten(text)}' cannot start an operand. Remove it.")


def _character_codes(quoted: str) -> list[int]:
    plain = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), quoted[1:-1])
    return [ord(character) for character in plain]


def _integer(digits: str, line: int) -> int:
    if len(digits) > _MAX_DIGITS:
        raise InputError(f"line {line}: {shorten(digits, 20)} is out of range for any machine.")
    return int(digits)


def _value(cell: _Cell, labels: Mapping[str, int]) -> int:
    unknown = [name for _, name in cell.labels if name not in labels]
    if unknown:
        name = unknown[0]
        hint = suggest(name, labels) if labels else f"Define it, as in '. {name}: 0'."
        raise InputError(f"line {cell.line}: unknown label '{shorten(name)}'. {hint}")
    return cell.constant + sum(sign * labels[name] for sign, name in cell.labels)


def _in_range(value: int, machine: Machine, where: str) -> int:
    if machine.lowest <= value <= machine.highest:
        return value
    widest = Machine(bits=MAX_BITS)
    if widest.lowest <= value <= widest.highest:
        fix = f"Use a smaller value, or machine={MAX_BITS}bit."
    else:
        fix = f"Use a smaller value: {MAX_BITS} bits is the most that any machine has."
    raise InputError(
        f"{where}: {value} is out of range. Machine {machine} holds {machine.lowest} to "
        f"{machine.highest}. {fix}"
    )
