"""What a finished sweep or analysis prints."""

import textwrap

import numpy as np

from repuniv_jax._findings import tables, wording
from repuniv_jax._findings.arms import Arm, arms_of
from repuniv_jax._findings.summary import Statistics
from repuniv_jax._results import Results

_WIDTH = 100


def closing_tables(results: Results) -> str:
    arms, found = arms_of(results), results.summary["statistics"]
    blocks = []
    for arm in arms:
        own = found["arms"][arm.name]
        blocks += [f"== {arm.name} =="] * (len(arms) > 1)
        if arm.task == "group" and len(arm) > 1:
            blocks += map(_as_text, (tables.key_irreps(own), tables.commonest_sets(own, 5)))
        blocks.append(_paragraph(wording.about_arm(arm, own) + _grok_spread(arm, own)))
    if arms[0].task == "group":
        blocks.append(_as_text(tables.paper_table(arms)))
    elif arms[0].task == "subleq":
        blocks.append(_as_text(tables.subleq_table(arms, found)))
    return "\n\n".join(filter(None, [*blocks, _paragraph(wording.about_all(found))]))


def _grok_spread(arm: Arm, found: Statistics) -> list[str]:
    if found.get("grokking", {}).get("events", 0) < 2:
        return []
    steps = np.nanquantile(arm.column("grok_step"), [0, 0.25, 0.75, 1], method="nearest")
    return [
        "Grok steps: first {:,.0f}, quartiles {:,.0f} and {:,.0f}, last {:,.0f}.".format(*steps)
    ]


def _paragraph(sentences: list[str]) -> str:
    return "\n".join(textwrap.fill(text, _WIDTH, subsequent_indent="  ") for text in sentences)


def _as_text(table: tables.Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n  ".join([table.title, *lines])
