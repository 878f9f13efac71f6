"""Sets of irreps that an automorphism of the group turns into each other."""

import math
from collections.abc import Iterable

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.names import find_rotations


def known_relabellings(group: Group) -> list[dict[str, str]]:
    """How automorphisms rename the irreps of a cyclic or dihedral group. Others give none."""
    found, names = find_rotations(group.table), group.irrep_names
    if found is None or not any(name.startswith("freq_") for name in names):
        return []
    n = found.period
    scalings = [
        {f"freq_{k}": f"freq_{min(k * unit % n, -k * unit % n)}" for k in range(1, (n + 1) // 2)}
        for unit in range(1, n // 2 + 1)
        if math.gcd(unit, n) == 1
    ]
    # Turning every reflection by one step swaps their two classes.
    swap = {"parity": "parity_sign", "parity_sign": "parity"}
    return scalings + [scaling | swap for scaling in scalings if "parity" in names]


def canonical_set(names: Iterable[str], relabellings: list[dict[str, str]]) -> tuple[str, ...]:
    """The same tuple for all sets that the relabellings connect."""
    listed = list(names)
    return min(tuple(sorted(each.get(name, name) for name in listed)) for each in relabellings)
