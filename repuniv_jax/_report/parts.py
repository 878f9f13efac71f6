"""What a report is made of: parts, each with its sentences, its figure and its tables."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from repuniv_jax._report.formats import Row, change, interval_in, number_text

_HEADINGS = {"p_holm": "corrected p", "difference": "change"}


class Question(enum.StrEnum):
    """The headings of a report, in order: `LEARNED`, `HOW`, `SAME` and `WHEN`."""

    LEARNED = "Did the networks learn the task?"
    HOW = "How does each network do it?"
    SAME = "Is it the same in all of them?"
    WHEN = "When is it decided?"


class Table(NamedTuple):
    """A small table of text.

    Attributes:
        title: Its heading.
        header: The columns' names.
        rows: The cells. A table without rows is left out.
        in_report: Whether the report shows it.
        in_terminal: Whether a finished sweep prints it, if there is room.
        caption: How to read it.
        folded: More rows, which say nothing. The report shows them on request.
        in_opening: Whether the report shows it from the start. Other tables open on a click.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    in_report: bool = True
    in_terminal: bool = False
    caption: str = ""
    folded: Sequence[list[str]] = ()
    in_opening: bool = False


class Drawing(NamedTuple):
    """A figure of the report.

    Attributes:
        title: Its heading.
        draw: Makes the figure, from an `Arm` or, with `across_arms`, from a list of `Results`.
        caption: How to read it; or a function that says so, of what `draw` takes.
        needs: A variable of the analysis. The figure is left out for arms that lack it.
        needs_history: Whether to leave it out for networks that were trained elsewhere.
        across_arms: Whether it is drawn once for all arms.
        shows_mechanism: Whether to leave it out where no run succeeded.
        when: A further condition, on what `draw` takes.
    """

    title: str
    draw: Callable[..., Figure]
    caption: str | Callable[..., str] = ""
    needs: str = "final_step"
    needs_history: bool = False
    across_arms: bool = False
    shows_mechanism: bool = False
    when: Callable[..., bool] | None = None


class Part(NamedTuple):
    """One finding of a report. A part that has nothing to show is left out.

    Attributes:
        question: The heading that it stands under.
        title: Its own heading.
        sentences: What was found.
        drawing: The figure that shows it.
        tables: The numbers behind it, which are folded away beneath.
        is_folded: Whether all but its title is folded away, because few readers need it.
    """

    question: Question
    title: str
    sentences: Sequence[str] = ()
    drawing: Drawing | None = None
    tables: Sequence[Table] = ()
    is_folded: bool = False


def frame_table(
    title: str,
    frame: pd.DataFrame,
    columns: Sequence[str] | Mapping[str, str],
    caption: str = "",
    says_nothing: pd.Series | None = None,
    *,
    formats: Mapping[str, str | Callable[[Row], str]] | None = None,
    most_rows: int | None = 30,
) -> Table:
    """A data frame from `stats` as a table.

    Args:
        title: Its heading.
        frame: The numbers. `share` and `difference` come with their intervals.
        columns: Those to show. A dict maps each to its heading.
        caption: How to read it.
        says_nothing: True for each row that is to be folded away.
        formats: By column, a format such as `.2f`, or a function from a row to the cell. With a
            format, a column `x` gets an interval if there are `x_low` and `x_high`.
        most_rows: Of more rows than this, those with the smallest `p` stay.
    """
    frame = frame.assign(is_folded=False)
    if says_nothing is not None:
        frame["is_folded"] = says_nothing
    if most_rows is not None and len(frame) > most_rows:
        caption += f" These are the clearest {most_rows} of {len(frame)}; summary.json has all."
        clearest_first = ["is_folded", *frame.columns.intersection(["p"])]
        frame = frame.sort_values(clearest_first, kind="stable").head(most_rows)
    if not isinstance(columns, Mapping):
        columns = dict.fromkeys(columns, "")
    header = [heading or _HEADINGS.get(x, x.replace("_", " ")) for x, heading in columns.items()]
    styles = formats or {}

    def cells(rows: pd.DataFrame) -> list[list[str]]:
        return [[_cell(row, x, styles.get(x)) for x in columns] for row in rows.to_dict("records")]

    is_folded = frame.is_folded.astype(bool)
    shown, folded = cells(frame[~is_folded]), cells(frame[is_folded])
    return Table(title, header, shown, caption=caption.strip(), folded=folded)


def _cell(row: Row, column: str, style: str | Callable[[Row], str] | None) -> str:
    value = row[column]
    if callable(style):
        return style(row)
    if style and f"{column}_low" in row:
        return interval_in(row, column, style)
    if style:
        return number_text(value, style)
    if column == "share":
        return interval_in(row, column, ".0%")
    if column == "difference":
        return change((value, row["low"], row["high"]))
    if column == "p_holm" and value < 0.001:
        return "< 0.001"
    if column == "p_holm":
        return number_text(value, ".3f")
    if isinstance(value, float):
        return number_text(value, ".3g")
    return str(value)
