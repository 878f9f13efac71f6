"""Arms that form a grid over one or two numeric settings, and what responds to those."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from repuniv_jax import stats
from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._report.arms import Arm, Response

_MOST_SERIES, _MOST_VALUES = 6, 3


@dataclass(frozen=True)
class Grid:
    """`points` has a row for each arm and response, with the arm's place on each of the `axes`.

    Settings that are not numbers, such as a model's name, split a grid into series.
    """

    axes: list[str]
    points: pd.DataFrame
    styles: dict[str, str]  # by response
    thresholds: dict[str, stats.Estimate]  # by series, where one setting decides who succeeds

    @property
    def series(self) -> list[str]:
        return list(self.points.series.unique())

    def of(self, response: str, series: str) -> pd.DataFrame:
        """One response's `value`, `low` and `high`, indexed by the axes."""
        own = self.points[(self.points.response == response) & (self.points.series == series)]
        return pd.DataFrame(list(own.place), index=own.index).join(own).set_index(self.axes)

    def matrix(self, response: str, series: str) -> pd.DataFrame:
        """Of a grid with two axes: the first goes down, and the second across."""
        return self.of(response, series).value.unstack()


def grid_of(found: Mapping[Arm, Any], response: str | None = None) -> Grid | None:
    """The grid, if the arms are those of one sweep and take every combination of its settings.

    A `response` is a column of runs.csv, to be followed in place of the study's own.
    """
    arms = list(found)
    levels = {name: {arm.swept.get(name) for arm in arms} for name in arms[0].swept}
    varying = {name: values for name, values in levels.items() if len(values) > 1}
    axes = [name for name, values in varying.items() if all(map(_is_number, values))]
    others = [name for name in varying if name not in axes]
    places = {tuple(arm.swept.get(name) for name in varying) for arm in arms}
    is_whole = len(places) == len(arms) == math.prod(map(len, varying.values()))
    is_legible = len(axes) in (1, 2) and math.prod(len(varying[x]) for x in others) <= _MOST_SERIES
    if not (is_whole and is_legible and len({arm.results for arm in arms}) == 1):
        return None
    rows, styles, by_series = [], {}, defaultdict(list)
    for arm in arms:
        place = {name: arm.swept[name] for name in axes}
        series = ", ".join(str(arm.swept[name]) for name in others)
        by_series[series].append(arm)
        responses = (
            _of_column(arm, response) if response else arm.reporter.responses(arm, found[arm])
        )
        for label, estimate, style in responses:
            rows.append((arm.name, place, series, label, *map(float, estimate)))
            styles[label] = style
    columns = ["arm", "place", "series", "response", "value", "low", "high"]
    has_thresholds = len(axes) == 1 and all(arm.success for arm in arms)
    thresholds = {k: _threshold(own, axes[0]) for k, own in by_series.items() if has_thresholds}
    return Grid(axes, pd.DataFrame(rows, columns=columns), styles, thresholds) if rows else None


def _threshold(arms: Sequence[Arm], setting: str) -> stats.Estimate:
    runs = [
        (arm.swept[setting], name in arm.successful.runs.run.values, str(seeds))
        for arm in (arm.independent for arm in arms)
        for name, seeds in zip(arm.runs.run, arm.seeds, strict=True)
    ]
    return stats.threshold(*zip(*runs, strict=True))


def _of_column(arm: Arm, name: str) -> list[Response]:
    """A mean; for a step, a median; and for text, the share of each of the commonest values."""
    everyone = arm.results.runs
    if name not in everyone:
        raise InputError(f"response={name}: runs.csv has no such column. {suggest(name, everyone)}")
    if everyone[name].dtype.kind not in "iuf":
        is_flag, texts = everyone[name].dtype.kind == "b", everyone[name].fillna("").astype(str)
        return [
            Response(
                f"share with {name} {value or 'empty'}",
                arm.share(texts[everyone.run.isin(arm.runs.run)].eq(value).sum()),
                ".0%",
            )
            for value in (["True"] if is_flag else texts.value_counts().index[:_MOST_VALUES])
        ]
    if name.endswith("_step"):
        return [Response(f"median {name}", arm.survival(name).median, ",.0f")]
    return [Response(f"mean {name}", arm.mean(name))]


def cell_text(value: float, style: str) -> str:
    """A median time is infinite where half of the runs have not arrived."""
    return "not yet" if value == math.inf else "-" if math.isnan(value) else f"{value:{style}}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
