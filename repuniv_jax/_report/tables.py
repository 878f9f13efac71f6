"""Data frames of statistics as tables of text."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from repuniv_jax._report.formats import change, interval
from repuniv_jax._report.reporter import Table

_MOST_ROWS = 30
_HEADINGS = {"p_holm": "p (Holm)", "difference": "change (95%)"}


def frame_table(title: str, frame: pd.DataFrame, columns: Sequence[str]) -> Table:
    """A data frame from `stats` as a table. Of over 30 rows, those with the smallest `p` stay.

    Args:
        title: The table's heading.
        frame: The statistics.
        columns: Which to show. `share` and `difference` come with their intervals.

    Returns:
        The table.
    """
    if len(frame) > _MOST_ROWS:
        title += f" (the clearest {_MOST_ROWS} of {len(frame)}; all are in summary.json)"
        frame = frame.sort_values("p", kind="stable") if "p" in frame else frame
    header = [_HEADINGS.get(column, column.replace("_", " ")) for column in columns]
    records = frame.head(_MOST_ROWS).to_dict("records")
    return Table(title, header, [[_cell(row, column) for column in columns] for row in records])


def comparisons_table(comparisons: pd.DataFrame) -> Table:
    tested = comparisons.dropna(subset="p_holm").rename(columns={"first": "from", "second": "to"})
    columns = ["from", "to", "outcome", "difference", "test", "p_holm"]
    return frame_table("Arms compared", tested, columns)


def _cell(row: dict[str, Any], column: str) -> str:
    value = row[column]
    if column == "share":
        return interval((value, row["low"], row["high"]), ".0%")
    if column == "difference":
        return change((value, row["low"], row["high"]))
    if column == "p_holm":
        return "< 0.001" if value < 0.001 else f"{value:.3f}"
    if isinstance(value, float):
        return f"{value:.3g}" if math.isfinite(value) else ""
    return str(value)
