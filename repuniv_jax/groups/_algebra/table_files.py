"""Multiplication tables as people have them: from GAP, Sage, Group Explorer or a spreadsheet."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from repuniv_jax.groups._algebra.axioms import check_axioms
from repuniv_jax.groups._algebra.characters import Table
from repuniv_jax.groups._algebra.families import check_order
from repuniv_jax.study import InputError, read_arrays, read_text, shorten

_MAX_MEGABYTES = 256

Rows = list[list[str]]

_NESTED_LIST = re.compile(r"\[\s*\[\s*\d[\d\s,\[\]]*\]")
_RULE = re.compile(r"[-+=|: ]*--[-+=|: ]*")
_WORD = re.compile(r"(?:\([^()]*\)|\[[^\[\]]*\]|<identity> of \.\.\.|[^\s|])+")
_NUMBER = re.compile(r"\+?[0-9]{1,9}(?:[.,][0-9]*)?(?:[eE]\+?0?[0-9])?")


def read_table(path: Path) -> Table:
    if path.suffix.lower() in (".npy", ".npz"):
        arrays = read_arrays(path)
        if not {"", "table"} & set(arrays):
            raise InputError("it has no array named 'table'. Save the table under that name.")
        return table_from_array(arrays.get("", arrays.get("table")))
    return parse_table(read_text(path, _MAX_MEGABYTES))


def table_from_array(values: object) -> Table:
    """A checked, 0-based table from a 0- or 1-based square array."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("its rows differ in length. A table is square.") from None
    if array.ndim != 2 or len(array) != array.shape[1] or array.size == 0:
        raise InputError(f"a multiplication table is square, and this has shape {array.shape}.")
    check_order(len(array))
    if array.dtype.kind not in "iuf":
        raise InputError(f"a table holds element numbers, and this holds {array.dtype}.")
    first = int(array.min() >= 1)
    labels = range(first, first + len(array))
    if len(strays := np.argwhere(~np.isin(array, labels))):
        row, column = strays[0]
        raise InputError(
            f"row {row + 1}, column {column + 1} holds {array[row, column]}. With {len(array)} "
            f"rows, the entries must be {labels[0]} to {labels[-1]}."
        )
    table = (array - first).astype(np.int32)
    check_axioms(table, labels)
    return table


def parse_table(text: str) -> Table:
    if text.lstrip().startswith("<") and "<multtable" in text:
        return _unlabelled(_group_explorer_rows(text))
    lines = [line for line in text.split("\n") if not line.lstrip().startswith("#")]
    if nested := _NESTED_LIST.search("\n".join(lines).replace("\\\n", "")):
        rows = re.findall(r"\[([^\[\]]*)\]", nested[0])
        return _unlabelled([re.findall(r"\d+", row) for row in rows])
    rows = _without_titles(_cells([line for line in lines if not _RULE.fullmatch(line)]))
    if not rows:
        raise InputError("it holds no table. Give one row of products per line.")
    header, *body = rows
    # A row of products repeats nothing, so a first cell that comes again is the row's label.
    if 2 * sum(row[0] in row[1:] for row in body) > len(body):
        if len(header) == len(rows) + 1:  # labels beside the rows only
            return _labelled([row[0] for row in rows], {row[0]: row[1:] for row in rows})
        elements = header[1:] if len(header) == len(body[0]) else header
        return _labelled(elements, {row[0]: row[1:] for row in body})
    if {len(row) for row in rows} == {len(body)}:  # labels above the columns only
        return _labelled(header, dict(zip(header, body, strict=True)))
    return _unlabelled(rows)


def _group_explorer_rows(text: str) -> Rows:
    try:
        root = ElementTree.fromstring(text.strip())
    except DefusedXmlException:
        raise InputError("it defines XML entities, which are never read. Remove them.") from None
    except ElementTree.ParseError as error:
        raise InputError(f"its XML is broken: {error}. Export it again.") from None
    return [(row.text or "").split() for row in root.iterfind(".//multtable/row")]


def _cells(lines: list[str]) -> Rows:
    """The non-empty cells of each non-empty line."""
    lines = [line for line in lines if line.strip()]
    middle = lines[len(lines) // 2] if lines else ""
    outside_labels = re.sub(r'"[^"]*"|\([^()]*\)|\[[^\[\]]*\]', "", middle).strip()
    delimiter = next((mark for mark in "\t;," if mark in outside_labels), None)
    try:
        rows = (
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            if delimiter
            else map(_WORD.findall, lines)
        )
        cells = [[_spelling(cell) for cell in row if cell.strip()] for row in rows]
    except csv.Error as error:
        raise InputError(f"it cannot be read as CSV ({error}). Check its quotes.") from None
    return [row for row in cells if row]


@functools.lru_cache(maxsize=2**14)
def _spelling(cell: str) -> str:
    """One spelling for `3`, ` 03 `, a spreadsheet's `3,0` and NumPy's `3.000e+00`."""
    word = cell.strip()
    if _NUMBER.fullmatch(word) and (value := float(word.replace(",", "."))).is_integer():
        return str(int(value))
    return word


def _without_titles(rows: Rows) -> Rows:
    """The rows left after dropping titles and footers, which share few words with the table."""
    counts = Counter(cell for row in rows for cell in set(row))

    def belongs(row: list[str]) -> bool:
        shared = sum(counts[cell] > 1 for cell in row)
        return shared >= 2 and 2 * shared > len(row)

    inside = [index for index, row in enumerate(rows) if belongs(row)]
    return rows[inside[0] : inside[-1] + 1] if inside else []


def _unlabelled(rows: Rows) -> Table:
    _check_square(rows)
    words = [cell for row in rows for cell in row if not (cell.isdecimal() and len(cell) < 10)]
    if not words:
        return table_from_array([list(map(int, row)) for row in rows])
    if len(words) < len(rows):
        place = next(place for place, row in enumerate(rows, start=1) if words[0] in row)
        raise InputError(f"row {place} holds '{shorten(words[0])}' among numbers. Correct it.")
    # With names and no header, the first row can only be the identity's.
    return _labelled(rows[0], dict(zip(rows[0], rows, strict=True)))


def _labelled(elements: Sequence[str], rows: dict[str, list[str]]) -> Table:
    index = {label: place for place, label in enumerate(elements)}
    if len(index) < len(elements):
        repeated = Counter(elements).most_common(1)[0][0]
        raise InputError(
            f"the first row names '{shorten(repeated)}' twice. Name each element once."
        )
    if unmatched := set(index) ^ set(rows):
        label = min(unmatched)
        lacking = "row" if label in index else "column"
        raise InputError(f"the element '{shorten(label)}' has no {lacking}. Check the labels.")
    _check_square([rows[label] for label in elements])
    for label, row in rows.items():
        if strangers := set(row) - set(index):
            raise InputError(
                f"the row of {shorten(label)} holds '{shorten(min(strangers))}', which is not "
                "among the elements in the first row. Check its spelling."
            )
    table = np.array([[index[cell] for cell in rows[label]] for label in elements], np.int32)
    check_axioms(table, elements)
    return table


def _check_square(rows: Rows) -> None:
    check_order(len(rows))
    for place, row in enumerate(rows, start=1):
        if len(row) != len(rows):
            raise InputError(
                f"row {place} of the table has {len(row)} entries, but there are {len(rows)} "
                "rows. A multiplication table is square: look for a missing row or entry."
            )
