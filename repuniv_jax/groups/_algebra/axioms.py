"""Checking that a table is a group's, and saying why when it is not."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from repuniv_jax.groups._algebra.characters import Table
from repuniv_jax.study import InputError


def check_axioms(table: Table, labels: Sequence[object]) -> None:
    """Refuse a square table with entries 0..n-1 that is no group. Messages use `labels`."""
    elements = np.arange(len(table))
    for kind, lines in (("row", table), ("column", table.T)):
        ordered = np.sort(lines, axis=1)
        repeats = np.argwhere(ordered[:, 1:] == ordered[:, :-1])
        if len(repeats):
            line, place = repeats[0]
            repeated = labels[ordered[line, place]]
            raise _no_group(f"the {kind} of {labels[line]} holds {repeated} twice")

    # Light's test: elements b with (ab)c = a(bc) for all a, c are closed under products,
    # so only generators need checking.
    checked = np.zeros(len(table), dtype=bool)
    while not checked.all():
        b = int(np.argmin(checked))
        failures = np.argwhere(table[table[:, b]] != table[:, table[b]])
        if len(failures):
            a, c = failures[0]
            x, y, z = labels[a], labels[b], labels[c]
            raise _no_group(
                f"it is not associative: ({x}*{y})*{z} = {labels[table[table[a, b], c]]}, "
                f"but {x}*({y}*{z}) = {labels[table[a, table[b, c]]]}"
            )
        checked = closure(table, checked | (elements == b))


def closure(table: Table, members: Bool[np.ndarray, "n"]) -> Bool[np.ndarray, "n"]:
    """The smallest superset of `members` that is closed under products."""
    closed = members.copy()
    while not closed.all():
        inside = np.flatnonzero(closed)
        closed[table[np.ix_(inside, inside)]] = True
        if closed.sum() == len(inside):
            break
    return closed


def _no_group(reason: str) -> InputError:
    return InputError(f"this table is not a group: {reason}. Check those entries.")
