"""Multiplication tables of the built-in families."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from repuniv_jax.groups._algebra.characters import Table
from repuniv_jax.study import InputError

MAX_ORDER = 5040


def check_order(order: int) -> None:
    if order > MAX_ORDER:
        size = f"{order:,}" if order < 10**12 else "over a trillion"
        raise InputError(
            f"this group has order {size}, and the limit is {MAX_ORDER:,}. Choose a smaller one."
        )


def cyclic(n: int) -> Table:
    """Index = residue."""
    check_order(n)
    residues = np.arange(n, dtype=np.int32)
    return np.add.outer(residues, residues) % n


def units(n: int) -> Table:
    """The residues that are coprime to n, in ascending order, under multiplication."""
    import sympy  # slow to import, and only this family needs it

    check_order(int(sympy.totient(n)))
    residues = np.flatnonzero(np.gcd(np.arange(n), n) == 1)
    return np.searchsorted(residues, np.outer(residues, residues) % n).astype(np.int32)


def dihedral(n: int) -> Table:
    """Order 2n. Index r + n s is rotation^r reflection^s."""
    return _extend_cyclic(n, flip_squared=0)


def dicyclic(n: int) -> Table:
    """Order 4n. Like the dihedral group on 2n points, but a flip squares to the half turn."""
    return _extend_cyclic(2 * n, flip_squared=n)


def quaternion(order: int) -> Table:
    if order < 8 or order % 4:
        raise InputError("Qn has order n, a multiple of 4 from 8 up. Try Q8 or Q16.")
    return dicyclic(order // 4)


def _extend_cyclic(period: int, flip_squared: int) -> Table:
    check_order(2 * period)
    flip, turn = np.divmod(np.arange(2 * period, dtype=np.int32), period)
    turns = turn[:, None] + np.outer(1 - 2 * flip, turn) + flip_squared * np.outer(flip, flip)
    return turns % period + period * (flip[:, None] ^ flip)


def symmetric(n: int) -> Table:
    """The permutations of n points, in lexicographic order."""
    check_order(math.factorial(min(n, 20)))
    return permutation_table(np.array(list(itertools.permutations(range(n)))))


def alternating(n: int) -> Table:
    """The even permutations of n points, in lexicographic order."""
    check_order(math.factorial(min(n, 20)) // 2)
    every = np.array(list(itertools.permutations(range(n))))
    inversions = np.triu(every[:, :, None] > every[:, None, :]).sum(axis=(1, 2))
    return permutation_table(every[inversions % 2 == 0])


def special_linear(p: int, *, projective: bool = False) -> Table:
    """SL(2,p) as it permutes the plane's vectors, or PSL(2,p) as it permutes its lines."""
    check_order(p * (p * p - 1) // (2 if projective and p > 2 else 1))
    if p < 2 or any(p % divisor == 0 for divisor in range(2, p)):
        raise InputError(f"{p} is not prime. Give a prime, or the group's table in a file.")

    def representative(x: int, y: int) -> tuple[int, int]:
        scale = pow(x % p or y % p, -1, p) if projective else 1
        return x * scale % p, y * scale % p

    points = sorted({representative(x, y) for x in range(p) for y in range(p) if x or y})
    shear = [points.index(representative(x + y, y)) for x, y in points]
    quarter_turn = [points.index(representative(-y, x)) for x, y in points]
    return generated([shear, quarter_turn])


def generated(generators: Sequence[Sequence[int]]) -> Table:
    """The group that permutations generate, with its elements in lexicographic order."""
    arrays = [np.array(generator) for generator in generators]
    found = frontier = {tuple(range(len(arrays[0])))}
    while frontier:
        reached = {tuple(g[list(element)].tolist()) for element in frontier for g in arrays}
        frontier, found = reached - found, reached | found
        if len(found) > MAX_ORDER:
            raise InputError(f"these generate a group of order above the limit of {MAX_ORDER:,}.")
    return permutation_table(np.array(sorted(found)))


def permutation_table(elements: Int[np.ndarray, "n points"]) -> Table:
    """The table of a list of permutations, where `ab` means: apply a, then b."""
    # Follow one point after another, until the images tell all elements apart.
    order, points = elements.shape
    element_ids: np.ndarray = np.zeros(order, dtype=np.int32)
    product_ids = np.zeros((order, order), dtype=np.int32)
    images = np.ascontiguousarray(elements.T, dtype=np.int32)
    for image in images:
        codes, refined = np.unique(element_ids * points + image, return_inverse=True)
        if refined.max() > element_ids.max():
            renumber = np.zeros(codes[-1] + 1, dtype=np.int32)
            renumber[codes] = np.arange(len(codes))
            element_ids, product_ids = refined, renumber[product_ids * points + images[image]]
    return np.argsort(element_ids).astype(np.int32)[product_ids]


def direct_product(left: Table, right: Table) -> Table:
    """Index g * len(right) + h is the pair (g, h)."""
    order = len(left) * len(right)
    check_order(order)
    return (left[:, None, :, None] * len(right) + right[None, :, None, :]).reshape(order, order)
