"""Conjugacy classes and real characters, computed from a multiplication table alone."""

import numpy as np
from jaxtyping import Float, Int

Table = Int[np.ndarray, "n n"]


def identity_of(table: Table) -> int:
    return int(np.argmax(table[0] == 0))


def inverses(table: Table) -> Int[np.ndarray, "n"]:
    return np.argmax(table == identity_of(table), axis=1)


def element_orders(table: Table) -> Int[np.ndarray, "n"]:
    elements, identity = np.arange(len(table)), identity_of(table)
    orders, power = np.ones_like(elements), elements.copy()
    while (unfinished := power != identity).any():
        power[unfinished] = table[power[unfinished], elements[unfinished]]
        orders += unfinished
    return orders


def powers(table: Table, element: int) -> Int[np.ndarray, "order"]:
    """The identity, the element, its square, and so on until they repeat."""
    found = [identity_of(table)]
    while (following := table[found[-1], element]) != found[0]:
        found.append(following)
    return np.array(found)


def conjugacy_classes(table: Table) -> Int[np.ndarray, "n"]:
    """For each element g, the lowest of the elements x g x^-1."""
    return table[table, inverses(table)[:, None]].min(axis=0)


def real_characters(
    table: Table,
) -> tuple[Float[np.ndarray, "irrep n"], Int[np.ndarray, "irrep"], Int[np.ndarray, "irrep"]]:
    """Each real irrep's character, with its complex constituent's degree and indicator.

    This is Burnside's method over the reals. Real characters are constant on a class joined
    with its inverse class, and are the eigenvectors of convolution with any function that is
    too. For a random such function the eigenvalues all differ.
    """
    order, inverse, classes = len(table), inverses(table), conjugacy_classes(table)
    leaders, joined, sizes = np.unique(
        np.minimum(classes, classes[inverse]), return_inverse=True, return_counts=True
    )
    weights = np.random.default_rng(0).normal(size=len(leaders))[joined]
    convolution = np.stack([np.bincount(joined, weights[table[g, inverse]]) for g in leaders])
    root = np.sqrt(sizes)
    vectors = np.linalg.eigh(convolution * root[:, None] / root)[1].T
    unit = (vectors / root * np.sqrt(order))[:, joined]  # mean square 1
    unit *= np.sign(unit[:, [identity_of(table)]])

    indicators = np.rint(unit[:, np.diagonal(table)].mean(axis=1)).astype(int)
    # The real character is chi, chi plus its conjugate, or 2 chi: mean square 1, 2 or 4.
    characters = unit * np.sqrt(2.0 ** (1 - indicators))[:, None]
    dimensions = np.rint(characters[:, identity_of(table)]).astype(int)
    return characters, np.where(indicators == 1, dimensions, dimensions // 2), indicators
