"""Show a group's order, conjugacy classes and real character table.

usage: python -m repuniv_jax.groups group=S5 [format=json]
"""

import json
from dataclasses import dataclass

import numpy as np

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.study import InputError, Settings, choice, run_command, setting

_TYPES = {1: "real", 0: "complex", -1: "quaternionic"}


@dataclass(frozen=True)
class _Options(Settings):
    group: Group = setting("S5", make_group, "a name, permutation generators, or a table file")
    format: str = setting("text", choice("text", "json"), "text or json")


def _main(positional: list[str], options: _Options) -> None:
    if positional:
        raise InputError(f"Settings are written key=value, as in group={positional[0]}.")
    if options.format == "json":
        print(_as_json(options.group))
    else:
        print(_as_text(options.group))


def _as_json(group: Group) -> str:
    irreps = [{"name": x.name, "degree": x.degree, "indicator": x.indicator} for x in group.irreps]
    return json.dumps({"name": group.name, "order": group.order, "real_irreps": irreps})


def _as_text(group: Group) -> str:
    leaders, sizes = np.unique(group.classes, return_counts=True)
    by_order = np.lexsort((sizes, group.element_orders[leaders]))
    leaders, sizes = leaders[by_order], sizes[by_order]
    rows = [
        ["class of element", "", *map(str, leaders)],
        ["element order", "", *map(str, group.element_orders[leaders])],
        ["class size", "", *map(str, sizes)],
    ]
    for irrep in group.irreps:
        values = np.round(irrep.character[leaders], 3) + 0.0  # adding 0 turns -0 into 0
        rows.append([irrep.name, _TYPES[irrep.indicator], *(f"{value:g}" for value in values)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.ljust] * 2 + [str.rjust] * len(leaders)
    lines = [
        "  ".join(
            align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True)
        )
        for row in rows
    ]
    title = (
        f"{group}: order {group.order}, {len(leaders)} conjugacy classes, {len(group.irreps)} real "
        "irreps. Characters are traces of the real matrices."
    )
    return "\n".join([title, "", *lines[:3], "-" * len(lines[0]), *lines[3:]])


if __name__ == "__main__":
    run_command(_main, _Options, __doc__)
