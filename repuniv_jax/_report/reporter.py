"""What a study supplies to turn saved results into findings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from repuniv_jax import stats
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.formats import interval
from repuniv_jax._report.parts import Drawing, Part, Question, Table

if TYPE_CHECKING:
    import pandas as pd

    from repuniv_jax._report.arms import Arm

Found = TypeVar("Found")
_MOST_RESPONSES, _MOST_IN_ANSWER = 3, 2
_LEAST_MATCH = 0.9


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
        pictures: Figures for the top of the report, of which it takes the first that it can draw.
        glossary: Its own words, each with a sentence that explains it. The report links to these.
    """

    first_columns: Sequence[str] = ("train_loss", "test_loss", "test_acc")
    curves: Sequence[str] = ()
    ranges: Mapping[str, tuple[str, str]] = {}
    figures: Sequence[Drawing] = ()
    pictures: Sequence[Drawing] = ()
    glossary: Mapping[str, str] = {}
    same_mechanism_means = "closely matching neurons or heads"

    def success(self, arm: Arm) -> Success | None:
        """Say which runs solved the problem. Findings on mechanism rest on those alone.

        By default they are those that meet the task's goal at their end. None means that there is
        no telling.
        """
        if not (arm.goal_verb and arm.has_history):
            return None
        goal, has_reached = arm.goal, np.isfinite(arm.column(GOAL_STEP))
        return Success(
            arm.goal_verb, goal.is_met(arm.column(goal.measure)) if goal else has_reached
        )

    def endings(self, arm: Arm) -> Sequence[str]:
        """Say in a few words how each run ended, for an arm that has a `success`."""
        assert arm.success
        had_it = np.isfinite(arm.column(GOAL_STEP)) if GOAL_STEP in arm.runs else False
        cases = [arm.success.runs, arm.runs.diverged.to_numpy(), had_it]
        return np.select(cases, [arm.success.verb, "diverged", "relapsed"], "fell short").tolist()

    def same_mechanism(self, arm: Arm) -> np.ndarray | None:
        """Say which runs end alike, for forks: by run and run, 1 if so, 0 if not, NaN if unknown.

        `same_mechanism_means` puts it in words. By default their parts must match at 0.9 or more.
        """
        if "same_parts" not in arm.analysis:
            return None
        match = arm.analysis.same_parts.reindex(other_run=arm.analysis.run.values).mean("hook")
        return (match >= _LEAST_MATCH).where(match.notnull()).values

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
        if successes:
            count = sum(success.runs.sum() for success in successes)
            goal = next(iter(found)).goal
            bound = goal and f"at {'most' if goal.falling else 'least'} {goal.level:g}"
            meaning = f": they end with a {goal.measure} of {bound}" if goal and count else ""
            sentences.append(f"{count} of {runs} runs {successes[0].verb}{meaning}.")
            if relapsed := sum(list(self.endings(x)).count("relapsed") for x in found if x.success):
                sentences.append(f"Another {relapsed} reached the goal, but fell back.")
        if diverged := sum(arm.diverged for arm in found):
            sentences.append(f"{diverged} of {runs} diverged. Try a lower lr.")
        return sentences

    def answer(self, found: Mapping[Arm, Found]) -> Iterable[str]:
        """Say how the networks do it, in a sentence or two that follow the verdict at the top.

        By default these are the first `sentences` of a single arm, or the first `pooled_sentences`.
        """
        if len(found) > 1:
            return list(self.pooled_sentences(found))[:_MOST_IN_ANSWER]
        ((arm, own),) = found.items()
        is_plain = arm.success and type(self).sentences is Reporter.sentences
        return [] if is_plain else list(self.sentences(arm, own))[:_MOST_IN_ANSWER]

    def parts(self, arm: Arm, found: Found) -> Iterable[Part]:
        """Arrange what is said of one arm under the report's questions.

        By default there is one part with its `sentences` and `tables`, and one for each figure.
        """
        is_plain = type(self).sentences is Reporter.sentences
        heading = (Question.LEARNED, "At the end") if is_plain else (Question.HOW, "Findings")
        yield Part(*heading, list(self.sentences(arm, found)), None, list(self.tables(arm, found)))
        yield from (Part(Question.HOW, x.title, (), x) for x in self.figures if not x.across_arms)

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

        Give about three. By default they are the share that end at the goal, the median step at
        which they reached it, and the means of the first columns.
        """
        means = [Response(f"mean {name}", x) for name, x in _means(arm).items()]
        if not (arm.goal_verb and arm.has_history and arm.success):
            return means[:_MOST_RESPONSES]
        times = arm.survival(GOAL_STEP)
        share = Response(f"share that {arm.goal_verb}", arm.share(arm.success.runs.sum()), ".0%")
        return [share, Response("median step", times.median, ",.0f"), *means][:_MOST_RESPONSES]

    def csv_files(self, arm: Arm) -> Mapping[str, pd.DataFrame]:
        """Supply an arm's rows of tables beside runs.csv, by file name, such as `circuits.csv`."""
        return {}

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        """Compute entries for the top level of summary.json's statistics, from all arms."""
        return {}

    def pooled_parts(self, found: Mapping[Arm, Found]) -> Iterable[Part]:
        """`parts` for what is said of all arms together, even if there is only one."""
        said = list(self.pooled_sentences(found)) if len(found) > 1 else []
        yield Part(Question.SAME, "Across the arms", said, None, list(self.pooled_tables(found)))
        yield from (Part(Question.SAME, x.title, (), x) for x in self.figures if x.across_arms)

    def pooled_sentences(self, found: Mapping[Arm, Found]) -> Iterable[str]:
        """Word the findings across arms. It is not called for a single arm."""
        return ()

    def pooled_tables(self, found: Mapping[Arm, Found]) -> Iterable[Table]:
        """Tabulate the findings with a row for each arm."""
        return ()


def _means(arm: Arm) -> dict[str, stats.Estimate]:
    return {name: arm.mean(name) for name in arm.measured_columns}
