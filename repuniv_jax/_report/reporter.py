"""What a study supplies to turn saved results into findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from repuniv_jax import stats
from repuniv_jax._report.formats import interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from repuniv_jax._report.arms import Arm

Found = TypeVar("Found")


class Table(NamedTuple):
    """A small table of text.

    Attributes:
        title: Its heading.
        header: The columns' names.
        rows: The cells. A table without rows is left out.
        in_report: Whether the report shows it.
        in_terminal: Whether a finished sweep prints it.
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    in_report: bool = True
    in_terminal: bool = False


class Drawing(NamedTuple):
    """A figure of the report.

    Attributes:
        title: Its heading.
        draw: Makes the figure, from an `Arm` or, with `across_arms`, from a list of `Results`.
        caption: How to read it.
        needs: A variable of the analysis. The figure is left out for arms that lack it.
        needs_history: Whether to leave it out for networks that were trained elsewhere.
        across_arms: Whether it is drawn once for all arms.
    """

    title: str
    draw: Callable[..., Figure]
    caption: str = ""
    needs: str = "final_step"
    needs_history: bool = False
    across_arms: bool = False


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

    def statistics(self, arm: Arm) -> Found:
        """Compute what is to be known of one arm.

        Args:
            arm: Its runs.

        Returns:
            A dict or a dataclass, which summary.json records. It may hold numbers, text, named
            tuples such as `Estimate`, and data frames. A field that is None is left out.
        """
        found: Any = {"means": _means(arm)}
        return found

    def sentences(self, arm: Arm, found: Found) -> Iterable[str]:
        """Word the findings on one arm.

        Args:
            arm: Its runs.
            found: Its `statistics`.

        Returns:
            Plain sentences, the most important first.
        """
        return [f"The mean final {name} is {interval(x)}." for name, x in _means(arm).items()]

    def tables(self, arm: Arm, found: Found) -> Iterable[Table]:
        """Tabulate the findings on one arm.

        Args:
            arm: Its runs.
            found: Its `statistics`.

        Returns:
            The tables.
        """
        return ()

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        """Say on what two arms are compared.

        Args:
            arm: The arm whose values are wanted.
            other: The arm that it is being compared with.

        Returns:
            By name, a value for each of `arm`'s runs. Booleans are compared as proportions, names
            that end in `_step` as times (NaN is never), and all others as means.
        """
        return {name: arm.column(name) for name in arm.measured_columns}

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        """Compute what is to be known of all the study's arms together.

        Args:
            arms: The arms.

        Returns:
            Entries for the top level of summary.json's statistics.
        """
        return {}

    def pooled_sentences(self, found: Mapping[Arm, Found]) -> Iterable[str]:
        """Word the findings across arms. It is not called for a single arm.

        Args:
            found: Each arm's `statistics`.

        Returns:
            Plain sentences.
        """
        return ()

    def pooled_tables(self, found: Mapping[Arm, Found]) -> Iterable[Table]:
        """Tabulate the findings with a row for each arm.

        Args:
            found: Each arm's `statistics`.

        Returns:
            The tables.
        """
        return ()


def _means(arm: Arm) -> dict[str, stats.Estimate]:
    return {name: stats.mean_interval(arm.column(name)) for name in arm.measured_columns}
