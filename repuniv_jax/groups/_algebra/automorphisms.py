"""The ways to rename a group's elements that leave its table as it is."""

import functools
import itertools
import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from repuniv_jax.groups._algebra.axioms import closure
from repuniv_jax.groups._algebra.group import Group

_MOST_IMAGES = 30_000_000  # of elements, over all the maps that a search tries


@functools.lru_cache(maxsize=16)
def automorphisms(group: Group) -> Int[np.ndarray, "automorphism n"]:
    """Each element's image under each, the identity first.

    Where the generators have too many possible images to try, only the conjugations are known.
    """
    generators, orders = _generators(group), group.element_orders
    options = [np.flatnonzero(orders == orders[x]) for x in generators]
    if math.prod(map(len, options)) * group.order > _MOST_IMAGES:
        found = np.unique(group.table[group.table, group.inverse[:, None]], axis=0)
    else:
        found = _extended(group, generators, np.array(list(itertools.product(*options))))
    return found[np.argsort((found != np.arange(group.order)).any(axis=1), kind="stable")]


def known_relabellings(group: Group) -> list[dict[str, str]]:
    """How automorphisms rename the irreps. It is empty if none of them renames any."""
    maps, names, found = automorphisms(group), np.array(group.irrep_names), []
    characters = np.array([irrep.character for irrep in group.irreps])
    # Automorphisms that move the conjugacy classes alike rename alike.
    for images in maps[np.unique(group.classes[maps], axis=0, return_index=True)[1]]:
        renamed = names[np.argmax(characters[:, images] @ characters.T, axis=1)]
        found.append(dict(zip(group.irrep_names, renamed.tolist(), strict=True)))
    if any(x != y for each in found for x, y in each.items()):
        return found
    return []


def canonical_set(names: Iterable[str], relabellings: list[dict[str, str]]) -> tuple[str, ...]:
    """The same tuple for all sets that the relabellings connect."""
    listed = list(names)
    return min(tuple(sorted(each[name] for name in listed)) for each in relabellings)


def _generators(group: Group) -> list[int]:
    """A few elements that generate the group. Each is the one that adds most."""
    chosen, members = list[int](), np.arange(group.order) == group.identity
    while not members.all():
        tried = np.random.default_rng(0).permutation(np.flatnonzero(~members))[:32]
        grown = [closure(group.table, members | (np.arange(group.order) == x)) for x in tried]
        best = np.argmax([x.sum() for x in grown])
        chosen, members = [*chosen, tried[best]], grown[best]
    return chosen


def _extended(
    group: Group, generators: list[int], images: Int[np.ndarray, "map generator"]
) -> Int[np.ndarray, "automorphism n"]:
    """Those automorphisms that send the generators to these images."""
    maps = np.full((len(images), group.order), group.identity, np.int32)
    keeps_products, reached = np.ones(len(images), bool), [group.identity]
    for element in reached:  # grows as it goes
        for generator, image in zip(generators, images.T, strict=True):
            product, its_image = (
                group.table[element, generator],
                group.table[maps[:, element], image],
            )
            if product in reached:
                keeps_products &= maps[:, product] == its_image
            else:
                maps[:, product] = its_image
                reached.append(product)
    is_one_to_one = (maps == group.identity).sum(axis=1) == 1
    return maps[keeps_products & is_one_to_one]
