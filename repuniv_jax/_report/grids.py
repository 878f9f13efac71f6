"""Arms that form a grid over one or two numeric settings, and what responds to those."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from repuniv_jax._report.arms import Arm

_MOST_SERIES = 6


@dataclass(frozen=True)
class Grid:
    """`points` has a row for each arm and response, with the arm's place on each of the `axes`.

    Settings that are not numbers, such as a model's name, split a grid into series.
    """

    axes: list[str]
    points: pd.DataFrame
    styles: dict[str, str]  # by response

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


def grid_of(found: Mapping[Arm, Any]) -> Grid | None:
    """The grid, if the arms are those of one sweep and take every combination of its settings."""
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
    rows, styles = [], {}
    for arm in arms:
        place = {name: arm.swept[name] for name in axes}
        series = ", ".join(str(arm.swept[name]) for name in others)
        for label, estimate, style in arm.reporter.responses(arm, found[arm]):
            rows.append((arm.name, place, series, label, *map(float, estimate)))
            styles[label] = style
    columns = ["arm", "place", "series", "response", "value", "low", "high"]
    return Grid(axes, pd.DataFrame(rows, columns=columns), styles) if rows else None


def cell_text(value: float, style: str) -> str:
    """A median time is infinite where half of the runs have not arrived."""
    return "not yet" if value == math.inf else "-" if math.isnan(value) else f"{value:{style}}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
