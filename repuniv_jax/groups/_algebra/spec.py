"""From whatever names a group to the `Group`."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from repuniv_jax.groups._algebra import families
from repuniv_jax.groups._algebra.characters import Table, real_characters
from repuniv_jax.groups._algebra.cycles import parse_generators, stated_order
from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.names import family_name
from repuniv_jax.groups._algebra.table_files import read_table, table_from_array
from repuniv_jax.study import InputError, is_file, shorten

_FAMILIES: dict[str, Callable[[int], Table]] = {
    "C{}": families.cyclic,
    "D{}": families.dihedral,
    "S{}": families.symmetric,
    "A{}": families.alternating,
    "U{}": families.units,
    "Q{}": families.quaternion,
    "Dic{}": families.dicyclic,
    "SL(2,{})": families.special_linear,
    "PSL(2,{})": functools.partial(families.special_linear, projective=True),
}
_SPELLINGS = {spelling.upper(): spelling for spelling in _FAMILIES} | {"Z{}": "C{}"}
_FACTOR = re.compile(r"([A-Z]+(?:\(2,)?)0*([1-9][0-9]{0,8})(\)?)")


def make_group(source: Any, name: str | None = None) -> Group:
    """The group that `source` describes.

    Args:
        source: a name (`S5`, `C3xS4`, `PSL(2,7)`), permutation generators
            (`(1,2),(1,2,3)`), the path of a table file, a square array, or a sympy
            `PermutationGroup`.
        name: what to call it. By default a table is named after its file or its family.

    Example:
        >>> make_group("S3").irrep_names
        ['trivial', 'sign', 'standard']
    """
    if isinstance(source, Group):
        group = source
    elif isinstance(source, str | Path):
        group = _from_text(str(source).strip())
    elif hasattr(source, "generators"):
        group = _recognised(families.generated([g.array_form for g in source.generators]))
    else:
        group = _recognised(table_from_array(source))
    if group.order < 2:
        raise InputError("the trivial group leaves nothing to learn. Choose a larger one.")
    if name is None:
        return group
    return Group(name, group.table)


def _from_text(spec: str) -> Group:
    group = _built_in(spec) or _generated(spec)
    if group:
        return group
    path = Path(spec)
    if is_file(path):
        return Group(re.sub(r"(\.gap(-show)?)?\.\w+$", "", path.name) or "G", read_table(path))
    raise InputError(
        f"'{shorten(spec)}' is neither a known group nor a file. Give Cn, Dn, Sn, An, Un, Qn, "
        "Dicn, SL(2,p), PSL(2,p), a product such as C3xS4, generators such as (1,2),(1,2,3), or "
        "the path of a multiplication table."
    )


def _generated(spec: str) -> Group | None:
    generators = parse_generators(spec)
    if not generators:
        return None
    group = _recognised(families.generated(generators))
    if stated_order(spec) not in (None, group.order):
        raise InputError(
            f"it says that the order is {stated_order(spec)}, but its lines generate {group.order} "
            "elements. Keep each generator on one line."
        )
    return group


@functools.lru_cache(maxsize=32)
def _built_in(spec: str) -> Group | None:
    factors = []
    for factor in re.split("[X*\N{MULTIPLICATION SIGN}]", re.sub(r"[\s_{}]", "", spec).upper()):
        match = _FACTOR.fullmatch(factor)
        if not match:
            return None
        family = _SPELLINGS.get(f"{match[1]}{{}}{match[3]}")
        if not family:
            return None
        factors.append((family, int(match[2])))
    table = functools.reduce(families.direct_product, (_FAMILIES[f](n) for f, n in factors))
    return Group("x".join(family.format(n) for family, n in factors), table, built_in=True)


def _recognised(table: Table) -> Group:
    return Group(family_name(table, real_characters(table)[0]) or f"G{len(table)}", table)
