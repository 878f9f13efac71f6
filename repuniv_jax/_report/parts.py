"""What a report is made of: parts, each with its sentences, its figure and its tables."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
