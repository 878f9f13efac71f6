"""Familiar names for irreps, whatever the order of the group's elements.

Where an automorphism makes two namings equally right, the element order breaks the tie.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from repuniv_jax.groups._algebra.characters import (
    Table,
    conjugacy_classes,
    element_orders,
    identity_of,
    powers,
)

Characters = Float[np.ndarray, "irrep n"]
Partition = tuple[int, ...]
Names = dict[int, str]
"""Rows of the character table with their names, in the order in which to list them."""


class Rotations(NamedTuple):
    """A cyclic or dihedral group's generating rotation, and a reflection if it has any."""

    rotation: int
    period: int
    reflection: int | None


def name_irreps(table: Table, characters: Characters, group_name: str) -> Names:
    namers = [_partition_names, _frequency_names]
    if group_name == "D3":  # the same group as S3
        namers.reverse()
    for namer in namers:
        names = namer(table, characters)
        if names:
            return names
    return _dimension_names(table, characters)


def family_name(table: Table, characters: Characters) -> str | None:
    """`Sn`, `An`, `Cn` or `Dn`, if the table is one of these."""
    cycle_types = _cycle_types(table, characters)
    if cycle_types:
        points = sum(cycle_types[0])
        if len(table) == math.factorial(points):
            return f"S{points}"
        return f"A{points}"
    found = find_rotations(table)
    if found is None:
        return None
    if found.reflection is None:
        return f"C{found.period}"
    return f"D{found.period}"


def find_rotations(table: Table) -> Rotations | None:
    orders = element_orders(table)
    rotation, period = int(orders.argmax()), int(orders.max())
    others = np.setdiff1d(np.arange(len(table)), powers(table, rotation))
    if len(others) == 0:
        return Rotations(rotation, period, None)
    if len(others) == period and (orders[others] == 2).all():
        return Rotations(rotation, period, int(others[0]))
    return None


def _frequency_names(table: Table, characters: Characters) -> Names:
    found = find_rotations(table)
    if found is None:
        return {}
    spectra = np.fft.rfft(characters[:, powers(table, found.rotation)])
    places = {}
    for row, frequency in enumerate(np.abs(spectra).argmax(axis=1)):
        flips = found.reflection is not None and characters[row, found.reflection] < -0.5
        if frequency == 0:
            places[row] = (0, flips, "sign" if flips else "trivial")
        elif 2 * frequency < found.period:
            places[row] = (1 + frequency, flips, f"freq_{frequency}")
        elif found.reflection is None:
            places[row] = (1, flips, "sign")
        else:
            places[row] = (1, flips, "parity_sign" if flips else "parity")
    return {row: places[row][-1] for row in sorted(places, key=places.__getitem__)}


def _partition_names(table: Table, characters: Characters) -> Names:
    cycle_types = _cycle_types(table, characters)
    if not cycle_types:
        return {}
    points = sum(cycle_types[0])
    familiar = {
        (2, *[1] * (points - 2)): "standard_sign",
        (points - 1, 1): "standard",
        (1,) * points: "sign",
        (points,): "trivial",
    }
    names: Names = {}
    for shape in _partitions(points):
        character = np.array([_symmetric_character(shape, cycles) for cycles in cycle_types])
        # In An, conjugate shapes give one irrep, and a self-conjugate shape splits in two.
        rows = [int(row) for row in np.flatnonzero(characters @ character > 0.5)]
        rows = sorted(set(rows) - set(names), key=lambda row: _descending(characters[row]))
        name = familiar.get(shape, f"[{','.join(map(str, shape))}]")
        if len(rows) > 1:
            names |= {row: name + "+-"[place] for place, row in enumerate(rows)}
        else:
            names |= dict.fromkeys(rows, name)
    dimensions = np.rint(characters[:, identity_of(table)])
    listed = sorted(names, key=lambda row: (dimensions[row], names[row].startswith("[")))
    return {row: names[row] for row in listed}


def _cycle_types(table: Table, characters: Characters) -> list[Partition]:
    """Each element's cycle type if the group is Sn or An, read off the standard character."""
    order = len(table)
    points = next(k for k in itertools.count(3) if math.factorial(k) >= order)
    is_alternating = points > 3 and 2 * order == math.factorial(points)
    if order != math.factorial(points) and not is_alternating:
        return []
    expected = {
        shape: math.factorial(points) // _centraliser_order(shape)
        for shape in _partitions(points)
        if not (is_alternating and (points - len(shape)) % 2)
    }
    candidates = characters[np.rint(characters[:, identity_of(table)]) == points - 1]
    for standard in sorted(candidates, key=_descending):
        if np.allclose(standard, np.rint(standard), atol=1e-6):
            cycle_types = _count_cycles(table, np.rint(standard + 1).astype(int), points)
            if Counter(cycle_types) == expected:
                return cycle_types
    return []


def _count_cycles(table: Table, fixed_points: Int[np.ndarray, "n"], points: int) -> list[Partition]:
    """g^k fixes exactly the points on those cycles of g whose length divides k."""
    elements = power = np.arange(len(table))
    cycles: dict[int, np.ndarray] = {}
    for length in range(1, points + 1):
        on_shorter = sum(d * count for d, count in cycles.items() if length % d == 0)
        cycles[length] = (fixed_points[power] - on_shorter) // length
        power = table[power, elements]
    return [tuple(k for k in reversed(cycles) for _ in range(cycles[k][g])) for g in elements]


def _centraliser_order(cycles: Partition) -> int:
    return math.prod(k**count * math.factorial(count) for k, count in Counter(cycles).items())


def _partitions(total: int, largest: int | None = None) -> Iterator[Partition]:
    if total == 0:
        yield ()
    for first in range(min(total, largest or total), 0, -1):
        yield from ((first, *rest) for rest in _partitions(total - first, first))


@cache
def _symmetric_character(shape: Partition, cycles: Partition) -> int:
    """The Murnaghan-Nakayama rule on an abacus: removing a rim hook moves one bead down."""
    if not cycles:
        return 1
    beads = [part + place for place, part in enumerate(reversed(shape))]
    total = 0
    for bead in beads:
        landing = bead - cycles[0]
        if landing >= 0 and landing not in beads:
            moved = sorted({*beads, landing} - {bead})
            smaller = tuple(b - place for place, b in enumerate(moved))[::-1]
            jumped = sum(landing < other < bead for other in beads)
            total += (-1) ** jumped * _symmetric_character(smaller, cycles[1:])
    return total


def _dimension_names(table: Table, characters: Characters) -> Names:
    """`3d`, or `3d_a`, `3d_b` and so on where several have that real dimension."""
    classes, orders = conjugacy_classes(table), element_orders(table)
    kinds = np.unique(orders * len(table) + np.bincount(classes)[classes], return_inverse=True)[1]
    dimensions = np.rint(characters[:, identity_of(table)]).astype(int)

    def place(row: int) -> tuple:
        # Sums over the elements of one order and class size do not depend on their labels.
        invariant = np.bincount(kinds, characters[row])
        return dimensions[row], _descending(invariant), _descending(characters[row])

    trivial, *others = sorted(range(len(characters)), key=place)
    names = {trivial: "trivial"}
    for dimension, alike in itertools.groupby(others, key=dimensions.__getitem__):
        rows = list(alike)
        if len(rows) == 1:
            names[rows[0]] = "sign" if dimension == 1 else f"{dimension}d"
        else:
            names |= {
                row: f"{dimension}d_{tag}" for row, tag in zip(rows, _letters(), strict=False)
            }
    return names


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(ascii_lowercase, repeat=length))


def _descending(values: Float[np.ndarray, "k"]) -> list[float]:
    """A sort key that ignores rounding noise and puts larger values first."""
    return np.round(-values, 4).tolist()
