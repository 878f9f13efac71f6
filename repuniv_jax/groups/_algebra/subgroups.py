"""All subgroups of a group, sorted into conjugacy classes."""

import functools
from collections import Counter
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from repuniv_jax.groups._algebra.axioms import closure
from repuniv_jax.groups._algebra.characters import real_characters
from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.names import family_name

MAX_ORDER = 720
MAX_SUBGROUPS = 2000

Members = Bool[np.ndarray, "n"]


class Subgroups(NamedTuple):
    """Subgroups from largest to smallest, and the names of their conjugacy classes.

    Attributes:
        members: Which elements each has.
        conjugacy_class: Each one's class, as an index into `class_names`.
        class_names: Such as `S4` or `G20#2`.
    """

    members: Bool[np.ndarray, "subgroup n"]
    conjugacy_class: Int[np.ndarray, "subgroup"]
    class_names: list[str]


@functools.lru_cache(maxsize=16)
def subgroups(group: Group) -> Subgroups | None:
    """Every subgroup, or None for a group of order above 720 or with over 2,000 of them.

    Each arises from a smaller one by adding one element, so one per class is extended.
    """
    if group.order > MAX_ORDER:
        return None
    conjugation = group.table[group.table, group.inverse[:, None]]  # [x, g] is x g x^-1
    trivial = np.arange(group.order) == group.identity
    classes, seen = [trivial[None]], {trivial.tobytes()}
    for conjugates in classes:  # grows as it goes
        for larger in _extensions(group, conjugation, conjugates[0]):
            if larger.tobytes() not in seen:
                found = {row.tobytes(): row for row in np.ascontiguousarray(larger[conjugation])}
                classes.append(np.array(list(found.values())))
                seen.update(found)
        if len(seen) > MAX_SUBGROUPS:
            return None
    classes.sort(key=lambda conjugates: (-conjugates[0].sum(), len(conjugates)))
    sizes = [len(conjugates) for conjugates in classes]
    names = _class_names(group, [conjugates[0] for conjugates in classes])
    return Subgroups(np.concatenate(classes), np.repeat(np.arange(len(classes)), sizes), names)


def _extensions(group: Group, conjugation: np.ndarray, members: Members) -> list[Members]:
    """The subgroups that one more element gives, without most of the equivalent choices."""
    inside = np.flatnonzero(members)
    normaliser = members[conjugation[:, inside]].all(axis=1)
    tried, larger = members.copy(), []
    for element in range(group.order):
        if not tried[element]:
            larger.append(closure(group.table, members | (np.arange(group.order) == element)))
            tried[group.table[np.ix_(inside, np.unique(conjugation[normaliser, element]))]] = True
    return larger


def _class_names(group: Group, representatives: list[Members]) -> list[str]:
    """`S4` where the subgroup is in a known family, else `G20`; repeats get `#2` and so on."""
    names, counts = [], Counter[str]()
    for members in representatives:
        table = (np.cumsum(members) - 1)[group.table[np.ix_(members, members)]]
        name = family_name(table, real_characters(table)[0]) or f"G{len(table)}"
        counts[name] += 1
        if counts[name] == 1:
            names.append(name)
        else:
            names.append(f"{name}#{counts[name]}")
    return names
