"""An arm, which is the runs that differ only in their seeds, and the reporter that describes it."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax import stats
from repuniv_jax._config.registry import imported, study_fields, study_or_none
from repuniv_jax._config.values import from_plain
from repuniv_jax._core.settings import parse_value
from repuniv_jax._core.task import GOAL_STEP, Goal
from repuniv_jax._report.formats import counted, interval
from repuniv_jax._report.parts import Drawing, Part, Question, Table
from repuniv_jax._saved import SavedSweep
from repuniv_jax._store.folder import Record
from repuniv_jax.stats._shared import representatives

Sweeps = SavedSweep | Sequence[SavedSweep]
"""One sweep's results, or those of several."""

Found = TypeVar("Found")

COPY_OF = "copy_of"
"""The column that names a copy's original. It is there only if some run is a copy."""

_MOST_RESPONSES, _MOST_IN_ANSWER = 3, 2
_LEAST_MATCH = 0.9
_BOOKKEEPING = ("seed", "final_step", "diverged", GOAL_STEP)
_WITHIN_AN_ARM = ("init_seed", "split_seed", "fork")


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


@dataclass(frozen=True, eq=False)
class Arm:
    """The saved results of runs that differ only in their seeds. `len` counts them.

    Attributes:
        name: Its name in the report; `all` in a sweep without arms.
        results: The sweep that it is part of.
        runs: Its rows of runs.csv.
        whole: The arm that it is a part of, if it comes from `where`.
    """

    name: str
    results: SavedSweep
    runs: pd.DataFrame
    whole: "Arm | None" = None

    def __len__(self) -> int:
        return len(self.runs)

    @staticmethod
    def joined(arms: Sequence["Arm"]) -> "Arm":
        """The runs of several arms of one sweep, as if they were one."""
        return Arm("all", arms[0].results, pd.concat([arm.runs for arm in arms]))

    @property
    def study(self) -> str:
        """The name of its study."""
        return self._records[0].task

    @property
    def reporter(self) -> "Reporter":
        """Its study's reporter."""
        return reporter_of(self.study)

    @property
    def naming(self) -> tuple[str, ...]:
        """The settings that say which problem it is on."""
        study = study_or_none(self.study)
        if study is None:
            return ()
        return study.naming

    @property
    def label(self) -> str:
        """Its name, or in a sweep without arms, what problem it is on."""
        if self.name != "all":
            return self.name
        return "-".join(str(self.setting(name)) for name in self.naming) or "all runs"

    @property
    def title(self) -> str:
        """Its label, and which of its runs these are."""
        runs = counted(len(self), "run")
        if not self.success or (self.success.runs.all() and not self.whole):
            if self.label == "all runs":
                return runs
            return f"{self.label}: {runs}"
        count, verb = self.success.runs.sum(), self.success.verb
        if count < len(self):
            return f"{self.label}: {runs}, of which {count or 'none'} {verb}"
        return f"{self.label}: the {len(self)} of {len(self.whole or self)} that {verb}"

    @cached_property
    def success(self) -> Success | None:
        """Which runs solved the problem, if its study can tell."""
        return self.reporter.success(self)

    @cached_property
    def successful(self) -> "Arm":
        """The runs that solved it, or all if there is no telling. Without any, it is falsy."""
        if self.success is None:
            return self
        return self.where(self.success.runs)

    def where(self, chosen: np.ndarray) -> "Arm":
        """An arm of the runs for which `chosen` is true."""
        if chosen.all():
            return self
        return Arm(self.name, self.results, self.runs[chosen], self)

    @property
    def swept(self) -> dict[str, Any]:
        """The settings in which its sweep's arms differ, with its own values."""
        return {k: x for k, x in self._records[0].swept.items() if k not in _WITHIN_AN_ARM}

    @property
    def settings(self) -> dict[str, Any]:
        """Its settings, as the folder records them."""
        return self._records[0].settings

    def setting(self, name: str) -> Any:
        """The value that a field of its task had."""
        return self._parsed_settings[name]

    @property
    def seeds(self) -> list[tuple[int | None, int | None]]:
        """Each run's seeds for its weights and for its data. Imported networks have none."""
        return [(record.init_seed, record.split_seed) for record in self._records]

    @property
    def short_names(self) -> dict[str, str]:
        """Each run's name without the arm's."""
        return {x.run: x.run.removeprefix(f"{x.arm}_") for x in self._records}

    @property
    def is_crossed(self) -> bool:
        """Whether its runs cross some initial weights with some data."""
        return "init_seed" in self._records[0].swept

    @property
    def is_forked(self) -> bool:
        """Whether each of its seeds has several children."""
        return "fork" in self._records[0].swept

    @cached_property
    def independent(self) -> "Arm":
        """Runs of which no two share a seed: one child of each, or a crossed design's diagonal.

        Tests take only these, and intervals are as wide as for this many runs.
        """
        if not (self.is_crossed or self.is_forked):
            return self
        rows = representatives(*zip(*self.seeds, strict=True))
        return self.where(rows == np.arange(len(self)))

    def share(self, count: int) -> stats.Estimate:
        """So many of its runs as a share of them, with Wilson's interval."""
        return stats.wilson(count, len(self), len(self.independent))

    def survival(self, column: str) -> stats.Survival:
        """How long its runs took to reach the step in a column, in which NaN means never."""
        found = stats.survival(self.column(column), self.column("final_step"))
        apart = self.independent
        wider = stats.survival(apart.column(column), apart.column("final_step"))
        bands = wider.curve[["time", "low", "high"]]
        curve = pd.merge_asof(found.curve[["time", "waiting"]], bands, on="time").bfill()
        curve["low"] = np.fmin(curve.low, curve.waiting)
        curve["high"] = np.fmax(curve.high, curve.waiting)
        return found._replace(curve=curve, median=_with_interval(found.median.value, wider.median))

    @property
    def diverged(self) -> int:
        """How many of its runs diverged."""
        return int(self.runs.diverged.sum())

    @cached_property
    def analysis(self) -> xr.Dataset:
        """Its part of analysis.nc, without the variables that are all NaN there."""
        return _own_part(self.results.analysis, self.runs.run)

    @cached_property
    def metrics(self) -> xr.Dataset:
        """Its part of metrics.nc."""
        return _own_part(self.results.metrics, self.runs.run).dropna("step", how="all")

    @property
    def has_history(self) -> bool:
        """Whether it was measured during training, as networks trained elsewhere were not."""
        return self.metrics.sizes["step"] > 1

    @property
    def goal_verb(self) -> str | None:
        """What a run has done at its `goal_step`, if there is that column."""
        return self.results.analysis.attrs.get("goal")

    @property
    def goal(self) -> Goal | None:
        """Its task's goal, if the folder records all of it."""
        known = self.results.analysis.attrs
        if "goal_measure" not in known:
            return None
        return Goal(
            known["goal"], known["goal_measure"], known["goal_level"], bool(known["goal_falls"])
        )

    @property
    def measured_columns(self) -> list[str]:
        """The numeric columns that are neither settings nor bookkeeping."""
        numeric = self.runs.select_dtypes(["number", "bool"])
        return [x for x in numeric if x not in (*_BOOKKEEPING, *self._records[0].swept)]

    def column(self, name: str) -> np.ndarray:
        """A numeric column of runs.csv as floats, with NaN where a cell is empty."""
        return self.runs[name].to_numpy(dtype=float, na_value=np.nan)

    def limits(self, name: str) -> tuple[float, float]:
        """Its reporter's `limits` for a column, unless its values break them, as percentages do."""
        least, most = self.reporter.limits(name)
        values = self.column(name)
        if np.any((values < least) | (values > most)):
            return -np.inf, np.inf
        return least, most

    def mean(self, name: str) -> stats.Estimate:
        """The mean of a column's finite values, with an interval that stays within its `limits`."""
        mean = stats.mean_interval(self.column(name)).value
        wider = stats.mean_interval(self.independent.column(name), *self.limits(name))
        return _with_interval(mean, wider)

    @cached_property
    def _records(self) -> list[Record]:
        return [self.results.records[run] for run in self.runs.run]

    @cached_property
    def _parsed_settings(self) -> dict[str, Any]:
        values = from_plain(self.settings, self.results.folder)
        if study_or_none(self.study) is None:
            return values
        fields = study_fields(self.study)
        return values | {k: parse_value(x, values.get(k, x.default)) for k, x in fields.items()}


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
        if arm.goal is None:
            return Success(arm.goal_verb, np.isfinite(arm.column(GOAL_STEP)))
        return Success(arm.goal_verb, arm.goal.is_met(arm.column(arm.goal.measure)))

    def endings(self, arm: Arm) -> Sequence[str]:
        """Say in a few words how each run ended, for an arm that has a `success`."""
        assert arm.success
        had_it = np.zeros(len(arm), bool)
        if GOAL_STEP in arm.runs:
            had_it = np.isfinite(arm.column(GOAL_STEP))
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
        if "loss" in words:
            return 0, np.inf
        return -np.inf, np.inf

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
        arms = list(found)
        return [*self._about_successes(arms), *about_divergence(arms)]

    def answer(self, found: Mapping[Arm, Found]) -> Iterable[str]:
        """Say how the networks do it, in a sentence or two that follow the verdict at the top.

        By default these are the first `sentences` of a single arm, or the first `pooled_sentences`.
        """
        if len(found) > 1:
            return list(self.pooled_sentences(found))[:_MOST_IN_ANSWER]
        ((arm, own),) = found.items()
        said = list(self.sentences(arm, own))
        if arm.success and said == _about_means(arm):  # they add nothing to the verdict
            return []
        return said[:_MOST_IN_ANSWER]

    def parts(self, arm: Arm, found: Found) -> Iterable[Part]:
        """Arrange what is said of one arm under the report's questions.

        By default there is one part with its `sentences` and `tables`, and one for each figure.
        """
        said = list(self.sentences(arm, found))
        tables = list(self.tables(arm, found))
        if said == _about_means(arm):
            yield Part(Question.LEARNED, "At the end", said, tables=tables)
        else:
            yield Part(Question.HOW, "Findings", said, tables=tables)
        yield from (Part(Question.HOW, x.title, (), x) for x in self.figures if not x.across_arms)

    def sentences(self, arm: Arm, found: Found) -> Iterable[str]:
        """Word the `statistics` of one arm in plain sentences, the most important first."""
        return _about_means(arm)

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
        said: list[str] = []
        if len(found) > 1:
            said = list(self.pooled_sentences(found))
        yield Part(Question.SAME, "Across the arms", said, None, list(self.pooled_tables(found)))
        yield from (Part(Question.SAME, x.title, (), x) for x in self.figures if x.across_arms)

    def pooled_sentences(self, found: Mapping[Arm, Found]) -> Iterable[str]:
        """Word the findings across arms. It is not called for a single arm."""
        return ()

    def pooled_tables(self, found: Mapping[Arm, Found]) -> Iterable[Table]:
        """Tabulate the findings with a row for each arm."""
        return ()

    def _about_successes(self, arms: Sequence[Arm]) -> Iterator[str]:
        successes = [arm.success for arm in arms if arm.success]
        if not successes:
            return
        count = sum(success.runs.sum() for success in successes)
        tally = f"{count} of {sum(map(len, arms))} runs {successes[0].verb}"
        goal = arms[0].goal
        if goal and count:
            bound = "at most" if goal.falling else "at least"
            yield f"{tally}: they end with a {goal.measure} of {bound} {goal.level:g}."
        else:
            yield f"{tally}."
        relapsed = sum(list(self.endings(arm)).count("relapsed") for arm in arms if arm.success)
        if relapsed:
            yield f"Another {relapsed} reached the goal, but fell back."


@functools.cache
def reporter_of(study_name: str) -> Reporter:
    study = study_or_none(study_name)
    if study and study.reporter:
        return imported(study.reporter)()
    return Reporter()


def arms_of(sweeps: Sweeps) -> list[Arm]:
    """Every arm, without its copies. Of several sweeps, an arm's name begins with its folder's."""
    if isinstance(sweeps, SavedSweep):
        sweeps = [sweeps]
    arms = []
    seen = Counter[str]()
    for results in sweeps:
        folder = results.folder.resolve().name
        seen[folder] += 1
        if seen[folder] > 1:
            folder = f"{folder} ({seen[folder]})"
        for name, runs in _without_copies(results.runs).groupby("arm", sort=False):
            if len(sweeps) == 1:
                arms.append(Arm(str(name), results, runs))
            elif name == "all":
                arms.append(Arm(folder, results, runs))
            else:
                arms.append(Arm(f"{folder}: {name}", results, runs))
    return arms


def _without_copies(runs: pd.DataFrame) -> pd.DataFrame:
    """Where its original has not been selected, the first copy stands for it."""
    if COPY_OF not in runs:
        return runs
    return runs[~runs[COPY_OF].where(runs[COPY_OF] != "", runs.run).duplicated()]


def successful_of(arms: Iterable[Arm]) -> list[Arm]:
    """The successful runs of each arm that has any."""
    return [arm.successful for arm in arms if arm.successful]


def about_divergence(arms: Sequence[Arm]) -> Iterator[str]:
    diverged = sum(arm.diverged for arm in arms)
    if diverged:
        yield f"{diverged} of {sum(map(len, arms))} diverged. Try a lower lr."


def _means(arm: Arm) -> dict[str, stats.Estimate]:
    return {name: arm.mean(name) for name in arm.measured_columns}


def _about_means(arm: Arm) -> list[str]:
    return [f"The mean final {name} is {interval(mean)}." for name, mean in _means(arm).items()]


def _with_interval(value: float, of_independent: stats.Estimate) -> stats.Estimate:
    """A value from all runs, in the interval of the independent ones, stretched to hold it."""
    return stats.Estimate(value, min(of_independent.low, value), max(of_independent.high, value))


def _own_part(dataset: xr.Dataset, runs: pd.Series) -> xr.Dataset:
    own = dataset.sel(run=list(runs))
    return own.drop_vars([name for name in own if pd.isna(own.variables[name].values).all()])
