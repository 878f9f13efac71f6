"""What a finished sweep or analysis prints."""

import textwrap
from collections.abc import Iterable

from repuniv_jax._report import sentences
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.reporter import Table

_WIDTH = 100


def closing_text(findings: Findings) -> str:
    parts = []
    for arm, found in findings.own.items():
        if len(findings.arms) > 1:
            parts.append(f"== {arm.name} ==")
        parts += _printed(arm.reporter.tables(arm, found))
        parts.append(_paragraph(sentences.about_arm(arm, findings)))
    for reporter, own in findings.by_reporter.items():
        parts += _printed(reporter.pooled_tables(own))
    parts.append(_paragraph(sentences.across_arms(findings)))
    return "\n\n".join(part for part in parts if part)


def _paragraph(lines: list[str]) -> str:
    return "\n".join(textwrap.fill(line, _WIDTH, subsequent_indent="  ") for line in lines)


def _printed(tables: Iterable[Table]) -> list[str]:
    return [_as_text(table) for table in tables if table.in_terminal and table.rows]


def _as_text(table: Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n  ".join([table.title, *lines])
