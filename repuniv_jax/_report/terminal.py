"""What a finished sweep or analysis prints: at most a screen, since the report has the rest."""

import textwrap
from collections.abc import Iterable, Iterator

from repuniv_jax._report import forks, grids, outline
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.parts import Part, Table
from repuniv_jax._report.sameness import across_arms

_WIDTH, _HEIGHT = 100, 36


def closing_text(findings: Findings) -> str:
    opening = outline.opening(findings)
    text = paragraph([*opening, outline.about_intervals(opening)])
    for part in _details(findings):
        if part and f"{text}\n\n{part}".count("\n") < _HEIGHT:
            text += f"\n\n{part}"
    return text.strip()


def _details(findings: Findings) -> Iterator[str]:
    """The most important first."""
    if len(findings.forks):
        yield from _printed([forks.part(findings.forks, findings.arms)])
        return
    if findings.grid:
        yield from map(as_text, grids.tables(findings.grid))
        yield from _how_alike(findings)
        return
    if len(findings.arms) == 1:
        ((arm, found),) = findings.own.items()
        yield from _printed(arm.reporter.parts(arm, found))
    tables = []
    for reporter, own in findings.by_reporter.items():
        tables += _printed(reporter.pooled_parts(own))
    yield from tables
    if len(findings.arms) > 1:
        yield from _how_alike(findings)
    if 1 < len(findings.arms) <= outline.MOST_ARMS_DESCRIBED and not tables:
        for arm in findings.arms:
            yield f"== {arm.name} ==\n{paragraph(outline.answer_for(arm, findings))}"


def _how_alike(findings: Findings) -> Iterator[str]:
    table = across_arms.table(findings.similarity, findings.between_arms)
    if table.rows:
        yield as_text(table)


def paragraph(lines: list[str]) -> str:
    return "\n".join(_wrapped(line) for line in lines if line)


def _wrapped(line: str) -> str:
    """A command at its end gets a line of its own, so that it can be copied."""
    words, python, arguments = line.partition("python -m ")
    wrapped = textwrap.fill(words, _WIDTH, subsequent_indent="  ")
    return f"{wrapped}\n  {python}{arguments}" if python else wrapped


def _printed(parts: Iterable[Part]) -> list[str]:
    return [as_text(x) for part in parts for x in part.tables if x.in_terminal and x.rows]


def as_text(table: Table) -> str:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n  ".join([table.title, *lines])
