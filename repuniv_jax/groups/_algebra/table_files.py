"""Multiplication tables as people have them: from GAP, Sage, Group Explorer or a spreadsheet."""

import statistics
from collections import Counter
from pathlib import Path

import numpy as np

from repuniv_jax.groups._algebra.axioms import check_axioms
from repuniv_jax.groups._algebra.characters import Table
from repuniv_jax.groups._algebra.families import check_order
from repuniv_jax.groups._algebra.table_cells import Rows, counting, split_cells
from repuniv_jax.study import InputError, read_arrays, read_text, shorten

_MAX_MEGABYTES = 256


def read_table(path: Path) -> Table:
    """The checked table in a text file, an `.npy` or an `.npz`."""
    if path.suffix.lower() not in (".npy", ".npz"):
        return parse_table(read_text(path, _MAX_MEGABYTES))
    arrays = read_arrays(path)
    if len(arrays) == 1:
        return table_from_array(*arrays.values())
    if "table" not in arrays:
        raise InputError(
            f"none of its arrays ({shorten(', '.join(arrays))}) is named 'table'. Save the table "
            "under that name."
        )
    return table_from_array(arrays["table"])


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
    strays = np.argwhere(~np.isin(array, labels))
    if len(strays):
        row, column = strays[0]
        raise InputError(
            f"row {row + 1}, column {column + 1} holds {array[row, column]}. With {len(array)} "
            f"rows, the entries must be {labels[0]} to {labels[-1]}."
        )
    table = (array - first).astype(np.int32)
    check_axioms(table, labels)
    return table


def parse_table(text: str) -> Table:
    """The checked table in a text, with the elements numbered in the order of its columns."""
    rows = split_cells(text)
    if len(rows) < 2 or not all(rows):
        raise InputError("it holds no table. Give one row of products per line.")
    above, beside, products = _split_margins(rows)
    _check_distinct(above)
    _check_distinct(beside)
    if above and beside:
        products = _in_order_of_columns(products, above, beside)
    _check_square(products)
    return _numbered(products, _elements(products, above or beside))


def _split_margins(rows: Rows) -> tuple[list[str], list[str], Rows]:
    """The labels above the columns and beside the rows, either of which may be none; the rest."""
    header, *body = rows
    entries = {cell for row in rows[-2:] for cell in row[1:]}
    # A product is found in the other rows, but not again in its own.
    starts_with_product = [row[0] in entries and row[0] not in row[1:] for row in body]
    if 2 * sum(starts_with_product) >= len(body):
        has_header = {len(row) for row in rows} == {len(body)}
        if has_header:
            return header, [], body
        return [], [], rows

    first_column = [row[0] for row in rows]
    is_alike = (header[0] in entries) == (body[0][0] in entries) or counting(first_column)
    if is_alike and len(header) == len(rows) + 1:
        return [], first_column, [row[1:] for row in rows]

    has_corner = len(header) == statistics.mode(map(len, body))
    distinct = dict.fromkeys(map(tuple, body))  # a row that is given twice adds nothing
    above = header[1:] if has_corner else header
    return above, [row[0] for row in distinct], [list(row[1:]) for row in distinct]


def _elements(products: Rows, labels: list[str]) -> list[str]:
    """What the entries call the first element, the second, and so on."""
    counts = Counter(cell for row in products for cell in row)
    entries = [cell for cell, _ in counts.most_common(len(products))]  # without any typing errors
    if len(entries) < len(products):
        raise InputError(
            f"its {len(products)} rows hold only {len(entries)} different labels "
            f"({shorten(', '.join(entries))}). Give each element a label of its own."
        )
    if set(labels) == set(entries):
        return labels
    numbers = counting(entries)
    if numbers:
        return numbers
    if labels and labels != counting(labels):  # those only count the columns, as pandas does
        return labels
    # The identity's row and column both list the elements. So do those of any other element that
    # commutes with all, and taking that for the identity gives the same group.
    for place, row in enumerate(products):
        if row == [other[place] for other in products]:
            _check_distinct(row)
            return row
    raise InputError(
        "it has no header, and no row equals its column as the identity's does. Check the "
        "entries, or list the elements above the columns."
    )


def _in_order_of_columns(products: Rows, above: list[str], beside: list[str]) -> Rows:
    if counting(above) == above and counting(beside) == beside and len(above) == len(beside):
        return products
    unmatched = set(above) ^ set(beside)
    if unmatched:
        label = min(unmatched)
        lacking = "row" if label in above else "column"
        raise InputError(f"the element '{shorten(label)}' has no {lacking}. Check the labels.")
    by_label = dict(zip(beside, products, strict=True))
    return [by_label[label] for label in above]


def _numbered(products: Rows, elements: list[str]) -> Table:
    index = {label: place for place, label in enumerate(elements)}
    for label, row in zip(elements, products, strict=True):
        strangers = set(row) - index.keys()
        if strangers:
            stranger = f"'{shorten(min(strangers))}'" if min(strangers) else "an empty cell"
            raise InputError(
                f"the row of {shorten(label)} holds {stranger}, which is not among the elements "
                f"({shorten(', '.join(elements))}). Correct it, or look for a missing column."
            )
    table = np.array([[index[cell] for cell in row] for row in products], np.int32)
    check_axioms(table, elements)
    return table


def _check_distinct(labels: list[str]) -> None:
    for label, count in Counter(labels).most_common(1):
        if count > 1:
            raise InputError(f"it names the element '{shorten(label)}' twice. Name each once.")


def _check_square(rows: Rows) -> None:
    check_order(len(rows))
    if len(rows) < 2:
        raise InputError("its rows are all the same. Give each element a label of its own.")
    for place, row in enumerate(rows, start=1):
        if len(row) != len(rows):
            raise InputError(
                f"row {place} of the table has {len(row)} entries, but there are {len(rows)} "
                "rows. A multiplication table is square: look for a missing row or entry."
            )
