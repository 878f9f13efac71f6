"""What a study supplies to turn saved results into findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from repuniv_jax import stats
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.formats import interval

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from repuniv_jax._report.arms import Arm

Found = TypeVar("Found")
_MOST_RESPONSES = 3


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
        in_opening: Whether it stands at the top of the report, for a pooled table.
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


class Success(NamedTuple):
    """Which runs of an arm solved the problem.

    Attributes:
        verb: What they did, as in "3 of 8 generalised".
        runs: True for each that did.
    """

    verb: str
    runs: np.ndarray


class Response(NamedTuple):
    """One number for an arm, to be followed across a grid.

    Attributes:
        label: What it is. Arms' responses are matched by this.
        estimate: Its value and interval. NaN is unknown, and infinity is beyond the last step.
        style: The format of its numbers. With a percentage, the scale runs from 0 to 1.
    """

    label: str
    estimate: stats.Estimate
    style: str = ".3g"


class Reporter(Generic[Found]):
    """A study's statistics, sentences, tables and figures. Override what you need.

    As it stands it reports the mean of every column, and compares arms on each. A reporter sees
    only saved results, and only its own study's arms. Those of an unfinished sweep lack what
    `analyse` adds, so check that a column is there. `Found` is the type that `statistics` returns.

    Attributes:
        first_columns: Columns to put first in runs.csv.
        curves: The measures in the figure of training curves; by default the first three.
        ranges: Columns whose extremes open a report of many arms. Each has the subject of its
            sentence, and the format of its numbers.
        figures: Its figures, in order.
    """

    first_columns: Sequence[str] = ("train_loss", "test_loss", "test_acc")
    curves: Sequence[str] = ()
    ranges: Mapping[str, tuple[str, str]] = {}
    figures: Sequence[Drawing] = ()

    def success(self, arm: Arm) -> Success | None:
        """Say which runs solved the problem. Findings on mechanism rest on those alone.

        By default they are those that reached the task's goal. None means that there is no telling.
        """
        if not (arm.goal_verb and arm.has_history):
            return None
        return Success(arm.goal_verb, np.isfinite(arm.column(GOAL_STEP)))

    def is_mechanism(self, name: str) -> bool:
        """Say whether one of `outcomes` or `ranges` means something only if a run succeeded."""
        return False

    def limits(self, name: str) -> tuple[float, float]:
        """Say the least and the most that a column can be, so that no interval goes beyond them.

        By default these are known for accuracies, shares and losses.
        """
        words = name.lower().split("_")
        if {"acc", "accuracy", "share", "fraction", "frac"}.intersection(words):
            return 0, 1
        return (0 if "loss" in words else -np.inf), np.inf

    def statistics(self, arm: Arm) -> Found:
        """Compute what is to be known of one arm.

        Return a dict or a dataclass, which summary.json records. It may hold numbers, text, named
        tuples such as `Estimate`, and data frames. A field that is None is left out.
        """
        found: Any = {"means": _means(arm)}
        return found

    def verdict(self, found: Mapping[Arm, Found]) -> Iterable[str]:
        """Say whether training worked, and if not, why. It comes before all else.

        `found` has the `statistics` of one arm, or of all. The first sentence is the headline.
        """
        sentences, runs = [], sum(map(len, found))
        successes = [arm.success for arm in found if arm.success]
        if successes and len(found) > 1:  # for one arm, the time to its goal says as much
            count = sum(success.runs.sum() for success in successes)
            sentences.append(f"{count} of {runs} runs {successes[0].verb}.")
        if diverged := sum(arm.diverged for arm in found):
            sentences.append(f"{diverged} of {runs} diverged. Try a lower lr.")
        return sentences

    def sentences(self, arm: Arm, found: Found) -> Iterable[str]:
        """Word the `statistics` of one arm in plain sentences, the most important first."""
        return [f"The mean final {name} is {interval(x)}." for name, x in _means(arm).items()]

    def tables(self, arm: Arm, found: Found) -> Iterable[Table]:
        """Tabulate the `statistics` of one arm."""
        return ()

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        """Say on what `arm` is compared with `other`: by name, a value for each of `arm`'s runs.

        Booleans are compared as proportions, names that end in `_step` as times (NaN is never), and
        all others as means.
        """
        return {name: arm.column(name) for name in arm.measured_columns}

    def responses(self, arm: Arm, found: Found) -> Iterable[Response]:
        """Say what to follow across a grid of numeric settings, of which `arm` is one point.

        Give about three. By default they are the share that reached the goal, the median step at
        which they did, and the means of the first columns.
        """
        means = [Response(f"mean {name}", x) for name, x in _means(arm).items()]
        if not (arm.goal_verb and arm.has_history):
            return means[:_MOST_RESPONSES]
        times = stats.survival(arm.column(GOAL_STEP), arm.column("final_step"))
        share = Response(f"share that {arm.goal_verb}", arm.share(times.events), ".0%")
        return [share, Response("median step", times.median, ",.0f"), *means][:_MOST_RESPONSES]

    def csv_files(self, arm: Arm) -> Mapping[str, pd.DataFrame]:
        """Supply an arm's rows of tables beside runs.csv, by file name, such as `circuits.csv`."""
        return {}

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        """Compute entries for the top level of summary.json's statistics, from all arms."""
        return {}

    def pooled_sentences(self, found: Mapping[Arm, Found]) -> Iterable[str]:
        """Word the findings across arms. It is not called for a single arm."""
        return ()

    def pooled_tables(self, found: Mapping[Arm, Found]) -> Iterable[Table]:
        """Tabulate the findings with a row for each arm."""
        return ()


def _means(arm: Arm) -> dict[str, stats.Estimate]:
    return {name: arm.mean(name) for name in arm.measured_columns}
