"""From the text of a table file to rows of cells, without markup and titles."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from defusedxml import DefusedXmlException, ElementTree

from repuniv_jax.study import InputError, shorten

Rows = list[list[str]]

_QUOTED = r""""(?:\\.|[^"\\\n])*"|(?<![\w)'])'[^'\n]*'"""
_BRACKETED = "|".join(
    rf"{left}(?:[^{left}{right}]|{left}[^{left}{right}]*{right})*{right}"
    for left, right in ((r"\(", r"\)"), (r"\[", r"\]"), (r"\{", r"\}"))
)
_LIST_START = re.compile(r"\[\s*\[|\{\s*\{")
_ALIGNMENT_ROW = re.compile(r"(\| *)?:?-:?( *\| *:?-:?)+( *\|)?")
_LATEX_LAYOUT = re.compile(
    r"\\(begin|end)\{\w+\*?\}(\[\w+\])?(\{[^&\n]*?\}(?=\s))?|\\(hline|toprule|midrule|bottomrule)"
)
_BRACKETED_ROW = re.compile(r"\s*\[([^\[\]]*)\],?\s*")
_MARKUP = re.compile(
    r"""(\*\*|__|[*`$"'])(?!\1)(?P<wrapped>.+)\1"""
    r"|\\(?:text|math)[a-z]*\{(?P<styled>.+)\}|np\.u?int[0-9]+\((?P<number>[0-9]+)\)"
)
_NUMBER = re.compile(r"\+?[0-9]{1,9}(?:[.,][0-9]*)?(?:[eE]\+?0?[0-9])?")


class _NestedList(NamedTuple):
    start: int
    text: str
    rows: Rows


def split_cells(text: str) -> Rows:
    """The one table in a text, with whatever labels it has, or no rows if there is none.

    The text is Group Explorer's XML, a list of lists, or one row to a line. Rows need not be
    equally long.
    """
    if text.lstrip().startswith("<") and "<multtable" in text:
        return _group_explorer_rows(text)
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    unwrapped = re.sub(r"(?<!\\)\\\n", "", text)  # GAP ends a line that goes on with a backslash
    lists = list(_nested_lists(unwrapped))
    # Lists that keep coming back are labels, such as the matrices of a matrix group.
    repeats = len(lists) - len({found.text for found in lists})
    echoes = int(":=" in text)  # GAP prints what is assigned once more
    if not lists or repeats > echoes:
        return _rows_of_lines(text)
    return _the_table_among(lists, unwrapped)


def counting(labels: Sequence[str]) -> list[str]:
    """The labels in order if they are 0 to n - 1 or 1 to n, and else none."""
    first = 0 if "0" in labels else 1
    numbers = [str(first + place) for place in range(len(labels))]
    if set(numbers) == set(labels):
        return numbers
    return []


def _group_explorer_rows(text: str) -> Rows:
    try:
        root = ElementTree.fromstring(text.strip())
    except DefusedXmlException:
        raise InputError("it defines XML entities, which are never read. Remove them.") from None
    except ElementTree.ParseError as error:
        raise InputError(f"its XML is broken: {error}. Export it again.") from None
    rows = [(row.text or "").split() for row in root.iterfind(".//multtable/row")]
    if any(len(row) != len(rows) for row in rows):
        raise InputError("its multtable is not square. Export it again.")
    return [[_label(cell) for cell in row] for row in rows]


def _nested_lists(text: str) -> Iterator[_NestedList]:
    """The outermost lists of lists, in square brackets or in braces."""
    end = 0
    while opening := _LIST_START.search(text, end):
        pieces, end = _pieces_of_list(text, opening.start())
        rows = [row for piece in pieces if (row := _words(piece, r"\s,"))]
        if len(rows) > 1:
            yield _NestedList(opening.start(), text[opening.start() : end], rows)


def _pieces_of_list(text: str, start: int) -> tuple[list[str], int]:
    """The text inside each inner list and between them, and where the outer list ends."""
    pieces, depth, piece_start = [], 0, start + 1
    for token in re.compile(rf"{_QUOTED}|[\[\]{{}}]").finditer(text, start):
        depth_before = depth
        depth += (token[0] in "[{") - (token[0] in "]}")
        if {depth_before, depth} == {1, 2}:
            pieces.append(text[piece_start : token.start()])
            piece_start = token.end()
        elif depth == 0:
            return [*pieces, text[piece_start : token.start()]], token.end()
    return [*pieces, text[piece_start:]], len(text)


def _the_table_among(lists: list[_NestedList], text: str) -> Rows:
    """The list that is called `table`, or else the widest, if nothing else could be meant."""
    if any(re.search(r"[\[{,]\s*,", re.sub(_QUOTED, "x", found.text)) for found in lists):
        raise InputError("one of its lists has an empty place before a comma. Fill it in.")
    keys = {key.end() for key in re.finditer(r"""\btable["']?\s*(:=|:|=)\s*""", text)}
    candidates = [found.rows for found in lists if found.start in keys]
    if not candidates:
        candidates = [found.rows for found in lists]
        rest = functools.reduce(lambda rest, found: rest.replace(found.text, ""), lists, text)
        rows = _rows_of_lines(rest)
        if _is_about_square(rows):
            raise _two_tables(rows, candidates[0])
    table = max(candidates, key=lambda rows: (len(rows[0]), _is_square(rows)))
    for other in candidates:
        if other != table and _is_square(other):
            raise _two_tables(table, other)
    # Entries that are names need the order of the elements, which a header gives.
    listed = re.search(rf"""\belements["']?\s*(?::=|:|=)\s*\[((?:{_QUOTED}|[^\[\]"'])*)\]""", text)
    if listed and _is_square(table) and not counting(table[0]):
        return [_words(listed[1], r"\s,"), *table]
    return table


def _two_tables(*tables: Rows) -> InputError:
    first, second = (
        f"the {len(rows)} rows that start with '{shorten(' '.join(rows[0]), 30)}'"
        for rows in tables
    )
    return InputError(f"either {first} or {second} could be the table. Keep only one of them.")


def _rows_of_lines(text: str) -> Rows:
    """One row to a line, split at the first delimiter that makes the table about square."""
    if any("\\\\" in line.partition("&")[2] for line in text.split("\n")):
        text = _LATEX_LAYOUT.sub("", text).replace("\\\\", "\n")
    lines = [line for line in text.split("\n") if line.strip() and not _is_rule(line)]
    lines = [row[1] if (row := _BRACKETED_ROW.fullmatch(line)) else line for line in lines]
    misshapen: Rows = []
    for split in _splittings(lines):
        rows = _without_blanks(_without_titles(split))
        if _is_about_square(rows):
            return rows
        misshapen = misshapen or rows
    return misshapen


def _is_rule(line: str) -> bool:
    """A lone `-` or `+` may be an element, but no row of a group's table repeats one throughout."""
    is_drawn = "--" in line and not line.strip("-+=|: ")
    return is_drawn or bool(_ALIGNMENT_ROW.fullmatch(line.strip()))


def _splittings(lines: list[str]) -> Iterator[Rows]:
    middle = lines[len(lines) // 2] if lines else ""
    outside_labels = re.sub(rf'"[^"]*"|{_BRACKETED}', "", middle).strip()
    for delimiter in "\t;,&|":
        if delimiter in outside_labels:
            yield _fields(lines, delimiter)
    if "," in outside_labels:  # labels such as (1,2) are often typed without quotes
        yield [_words(line, r"\s,") for line in lines]
    yield [_words(line, r"\s|") for line in lines]


def _fields(lines: Iterable[str], delimiter: str) -> Rows:
    try:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return [[_label(cell) for cell in row] for row in rows]
    except csv.Error as error:
        raise InputError(f"it cannot be read as CSV ({error}). Check its quotes.") from None


def _words(text: str, separators: str) -> list[str]:
    """The labels between separators, of which those in quotes or brackets do not count."""
    word = (
        rf"(?:{_QUOTED})(?![^{separators}])|(?:{_BRACKETED}|<identity> of \.\.\.|[^{separators}])+"
    )
    return [_label(cell) for cell in re.findall(word, text)]


@functools.lru_cache(maxsize=2**14)
def _label(cell: str) -> str:
    """One spelling for `3`, `**3**`, ` 03 `, a spreadsheet's `3,0` and NumPy's `3.000e+00`."""
    word = cell.strip()
    while markup := _MARKUP.fullmatch(word):
        word = (markup["wrapped"] or markup["styled"] or markup["number"]).strip()
    if _NUMBER.fullmatch(word):
        value = float(word.replace(",", "."))
        if value.is_integer():
            return str(int(value))
    return word


def _without_titles(rows: Rows) -> Rows:
    """The rows left after dropping titles and footers, which share few words with the table."""
    rows = [row for row in rows if any(row)]
    counts = Counter(cell for row in rows for cell in set(row))

    def belongs(row: list[str]) -> bool:
        is_shared = [counts[cell] > 1 for cell in row if cell]
        return sum(is_shared) >= 2 and 2 * sum(is_shared) > len(is_shared)

    inside = [index for index, row in enumerate(rows) if belongs(row)]
    if inside:
        return rows[inside[0] : inside[-1] + 1]
    return []


def _without_blanks(rows: Rows) -> Rows:
    """Blank cells are padding, unless they are holes in an otherwise regular grid."""
    if len({len(row) for row in rows}) != 1:
        return [[cell for cell in row if cell] for row in rows]
    is_used = [any(column) for column in zip(*rows, strict=True)]
    header, *body = ([x for x, used in zip(row, is_used, strict=True) if used] for row in rows)
    return [[cell for cell in header if cell], *body]


def _is_square(rows: Rows) -> bool:
    return 2 * sum(len(row) == len(rows) for row in rows) > len(rows)


def _is_about_square(rows: Rows) -> bool:
    """Labels may add a row or a column."""
    return 2 * sum(abs(len(row) - len(rows)) <= 1 for row in rows) > len(rows)
