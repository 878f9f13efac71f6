"""Data frames of statistics as tables of text."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from repuniv_jax._report.formats import bounded_change, change, interval, number_text, size_text
from repuniv_jax._report.parts import Table

_MOST_ROWS = 30
_HEADINGS = {"p_holm": "corrected p", "difference": "change", "detectable": "could find"}


def frame_table(
    title: str,
    frame: pd.DataFrame,
    columns: Sequence[str] | Mapping[str, str],
    caption: str = "",
    says_nothing: pd.Series | None = None,
) -> Table:
    """A data frame from `stats` as a table. Of over 30 rows, those with the smallest `p` stay.

    `columns` may map each to its heading. `share` and `difference` come with their intervals. Rows
    for which `says_nothing` is true are folded away.
    """
    frame = frame.assign(is_folded=False if says_nothing is None else says_nothing)
    if len(frame) > _MOST_ROWS:
        caption += f" These are the clearest {_MOST_ROWS} of {len(frame)}; summary.json has all."
        frame = frame.sort_values(["is_folded", *frame.columns.intersection(["p"])], kind="stable")
    headings = (
        _HEADINGS | {k: x for k, x in columns.items() if x}
        if isinstance(columns, Mapping)
        else _HEADINGS
    )
    header = [headings.get(column, column.replace("_", " ")) for column in columns]
    shown, folded = list[list[str]](), list[list[str]]()
    for row in frame.head(_MOST_ROWS).to_dict("records"):
        (folded if row["is_folded"] else shown).append([_cell(row, column) for column in columns])
    return Table(title, header, shown, caption=caption.strip(), folded=folded)


def comparisons_table(comparisons: pd.DataFrame) -> Table:
    frame = comparisons.rename(columns={"first": "from", "second": "to"})
    frame["runs"] = [f"{row.first_runs}, {row.second_runs}" for row in comparisons.itertuples()]
    columns = ["from", "to", "outcome", "runs", "difference", "test", "p_holm", "detectable"]
    caption = (
        "Each change is the second arm minus the first. The last column is the smallest real "
        "difference that this many runs would find, four times in five."
    )
    return frame_table("Arms compared", frame, columns, caption, frame.p_holm.isna())


def _cell(row: dict[str, Any], column: str) -> str:
    value = row[column]
    if column == "share":
        return interval((value, row["low"], row["high"]), ".0%")
    if column == "difference":
        return bounded_change(row) if "bound" in row else change((value, row["low"], row["high"]))
    if column == "p_holm":
        return "< 0.001" if value < 0.001 else number_text(value, ".3f")
    if column == "detectable":
        return size_text(value, row["is_share"])
    return number_text(value, ".3g") if isinstance(value, float) else str(value)
