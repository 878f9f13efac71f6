"""Arms that form a grid over one or two numeric settings, and what responds to those."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax._config.declared import run_fields
from repuniv_jax._config.registry import CUSTOM, study_or_none
from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._report.arms import Arm, Response, arms_of
from repuniv_jax._report.figures import (
    PALETTE,
    canvas,
    curve_with_intervals,
    heat_map,
    label_ticks,
    legend,
    literal,
    mark_levels,
)
from repuniv_jax._report.formats import listed, number_text, range_over_arms
from repuniv_jax._report.parts import Drawing, Part, Question, Table
from repuniv_jax._saved import SavedSweep

_MOST_SERIES = 6
_MOST_VALUES_FOLLOWED = 3
_MOST_LEVELS_NAMED = 8
_MOST_TICKS = 7
_MOST_COLUMNS_ANNOTATED = 6
_LEAST_RATIO_FOR_LOG = 10
_COLOUR_MAPS = ("Blues", "Purples", "Greens")


@dataclass(frozen=True)
class Grid:
    """`points` has a row for each arm and response, with the arm's place on each of the `axes`.

    Settings that are not numbers, such as a model's name, split a grid into series.
    """

    arms: list[Arm]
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
        if response:
            responses = _of_column(arm, response)
        else:
            responses = list(arm.reporter.responses(arm, found[arm]))
        for label, estimate, style in responses:
            rows.append((arm.name, place, series, label, *map(float, estimate)))
            styles[label] = style
    if not rows:
        return None
    thresholds = {}
    if len(axes) == 1 and all(arm.success for arm in arms):
        thresholds = {series: _threshold(own, axes[0]) for series, own in by_series.items()}
    columns = ["arm", "place", "series", "response", "value", "low", "high"]
    return Grid(arms, axes, pd.DataFrame(rows, columns=columns), styles, thresholds)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _threshold(arms: Sequence[Arm], setting: str) -> stats.Estimate:
    apart = [arm.independent for arm in arms]
    return stats.threshold(
        values=[arm.swept[setting] for arm in apart for _ in arm.seeds],
        succeeded=np.concatenate([arm.runs.run.isin(arm.successful.runs.run) for arm in apart]),
        seeds=[str(seeds) for arm in apart for seeds in arm.seeds],
    )


def _of_column(arm: Arm, name: str) -> list[Response]:
    """A mean; for a step, a median; and for text, the share of each of the commonest values."""
    everyone = arm.results.runs
    if name not in everyone:
        raise InputError(f"response={name}: runs.csv has no such column. {suggest(name, everyone)}")
    kind = everyone[name].dtype.kind
    if kind in "iuf" and name.endswith("_step"):
        return [Response(f"median {name}", arm.survival(name).median, ",.0f")]
    if kind in "iuf":
        return [Response(f"mean {name}", arm.mean(name))]
    texts = everyone[name].fillna("").astype(str)
    own = texts[everyone.run.isin(arm.runs.run)]
    followed = ["True"] if kind == "b" else texts.value_counts().index[:_MOST_VALUES_FOLLOWED]
    return [
        Response(f"share with {name} {value or 'empty'}", arm.share(own.eq(value).sum()), ".0%")
        for value in followed
    ]


def answer(grid: Grid) -> Iterator[str]:
    """For the top of a report."""
    known = {series: x for series, x in grid.thresholds.items() if np.isfinite(x.value)}
    for series, threshold in known.items():
        yield _about_threshold(grid, series, threshold)
    steps = {arm.settings.get("steps") for arm in grid.arms}
    if known and len(steps) == 1:
        yield f"That holds for {steps.pop():,} steps of training. With more steps it may move."
    if not known or len(known) < len(grid.thresholds):
        yield from _successes_along(grid)


def part(grid: Grid) -> Part:
    said: list[str] = []
    if any(np.isfinite(x.value) for x in grid.thresholds.values()):  # else the answer says this
        said += _successes_along(grid)
    for response, style in grid.styles.items():
        own = grid.points[(grid.points.response == response) & np.isfinite(grid.points.value)]
        if own.value.nunique() > 1 and not style.endswith("%"):
            said.append(range_over_arms(f"The {response}", own.set_index("arm").value, style))
    return Part(Question.LEARNED, "Along the grid", said, drawing(grid))


def _about_threshold(grid: Grid, series: str, threshold: stats.Estimate) -> str:
    success = grid.arms[0].success
    assert success
    value, *bounds = threshold
    half = f"For {series}, half" if series else "Half"
    claim = f"{half} of the runs {success.verb} at {grid.axes[0]} = {value:.3g}"
    if np.isinf(bounds).all():
        return f"{claim}, though so few seeds leave that very uncertain."
    beyond = {-np.inf: "below the grid", np.inf: "above the grid"}
    low, high = (beyond.get(bound, f"{bound:.3g}") for bound in bounds)
    return f"{claim} ({low} to {high})."


def _successes_along(grid: Grid) -> Iterator[str]:
    verbs = [arm.success.verb for arm in grid.arms if arm.success]
    counts = pd.DataFrame([{"successful": len(x.successful), "runs": len(x)} for x in grid.arms])
    if len(verbs) < len(grid.arms) or not 0 < counts.successful.sum() < counts.runs.sum():
        return
    for axis in grid.axes:
        by_level = counts.groupby(pd.Series([arm.swept[axis] for arm in grid.arms])).sum()
        if len(by_level) <= _MOST_LEVELS_NAMED:
            tallies = [f"{count} of {runs} at {x:g}" for x, count, runs in by_level.itertuples()]
            yield f"As {axis} rises, the runs that {verbs[0]} are {listed(tallies)}."


def tables(grid: Grid) -> Iterator[Table]:
    """For the terminal, which cannot show the figure."""
    if len(grid.axes) == 1:
        rows = [
            [name, *(_cell_text(x.value, grid.styles[x.response]) for x in points.itertuples())]
            for name, points in grid.points.groupby("arm", sort=False)
        ]
        yield Table("Along the grid", ["arm", *grid.styles], rows)
        return
    for response, style in grid.styles.items():
        for series in grid.series:
            matrix = grid.matrix(response, series)
            header = [" \\ ".join(grid.axes), *(f"{level:g}" for level in matrix.columns)]
            rows = [
                [f"{level:g}", *(_cell_text(value, style) for value in values)]
                for level, *values in matrix.itertuples()
            ]
            title = f"The {response}"
            if series:
                title += f" for {series}"
            yield Table(title, header, rows)


def _cell_text(value: float, style: str) -> str:
    if value == math.inf:  # a median time, where half of the runs have not arrived
        return "not yet"
    return number_text(value, style)


def phase_diagram(results: SavedSweep, response: str | None = None) -> Figure:
    """Draw how a sweep's outcome depends on the one or two numeric settings of its grid.

    One setting gives response curves, and two give heat maps. Settings that are not numbers give
    a curve or a row each. Of a larger grid, take a slice with `Results.select`. `response` is
    any column of `runs`, to be drawn in place of the usual ones.
    """
    grid = grid_of({arm: arm.reporter.statistics(arm) for arm in arms_of(results)}, response)
    if grid is None:
        raise InputError(
            f"{results.folder} is not a whole grid over one or two numeric settings. Sweep one, "
            "as in lr=0.01,0.03,0.1, or take a slice of a larger grid with results.select."
        )
    return _draw(grid)


def drawing(grid: Grid) -> Drawing:
    if len(grid.axes) == 1:
        title = "Response curves"
        how = "Each point is one arm, and its bar is its interval."
        gaps = "A point is missing"
    else:
        title = "Phase diagram"
        how = "Each cell is one arm, and darker means higher."
        gaps = "A cell is grey"
    responses = listed([f"the {response}" for response in grid.styles])
    settings = listed([_with_its_help(name, grid.arms[0].study) for name in grid.axes])
    caption = f"This shows {responses}, against {settings}. {how}"
    if not np.isfinite(grid.points.value).all():
        caption += f" {gaps} where too few runs succeeded."
    return Drawing(title, lambda _: _draw(grid), caption, across_arms=True)


def _with_its_help(setting: str, study: str) -> str:
    fields = run_fields(study if study_or_none(study) else CUSTOM)
    if setting not in fields:
        return setting
    return f"{setting} ({fields[setting].metadata['help']})"


def _draw(grid: Grid) -> Figure:
    if len(grid.axes) == 1:
        return _curves(grid)
    return _heat_maps(grid)


def _curves(grid: Grid) -> Figure:
    figure, panels = canvas(1, len(grid.styles), height=2.9, squeeze=False)
    for axes, (response, style) in zip(panels[0], grid.styles.items(), strict=True):
        for series, colour in zip(grid.series, PALETTE, strict=False):
            own = grid.of(response, series)[["value", "low", "high"]].sort_index()
            curve_with_intervals(axes, own.index, own.replace(np.inf, np.nan), colour, series)
        _setting_axis(axes, grid.axes[0], own.index.to_numpy(float))
        axes.set_title(literal(response), size="medium")
        axes.yaxis.set_major_formatter(lambda y, _, style=style: f"{y:{style}}")
        if style.endswith("%"):
            axes.set_ylim(-0.04, 1.04)
    legend(figure, panels[0, 0])
    return figure


def _setting_axis(axes: Axes, name: str, levels: np.ndarray) -> None:
    positive = levels[levels > 0]
    if len(positive) > 1 and positive.max() >= _LEAST_RATIO_FOR_LOG * positive.min():
        axes.set_xscale("symlog", linthresh=positive.min(), linscale=0.5)
    axes.update_datalim([(level, 0) for level in levels], updatey=False)
    axes.autoscale_view()
    stride = math.ceil(len(levels) / _MOST_TICKS)
    mark_levels(axes, levels[::stride], "g", fontsize="small")
    axes.set_xlabel(literal(name))


def _heat_maps(grid: Grid) -> Figure:
    rows = len(grid.matrix(next(iter(grid.styles)), grid.series[0]))
    height = len(grid.series) * (1.1 + 0.36 * min(rows, 10))
    figure, panels = canvas(len(grid.series), len(grid.styles), height, squeeze=False, sharey=True)
    for column, (response, style) in enumerate(grid.styles.items()):
        scale = _scale(grid.points.value[grid.points.response == response], style)
        colour_map = mpl.colormaps[_COLOUR_MAPS[column % len(_COLOUR_MAPS)]]
        shades = mpl.colors.ListedColormap(colour_map(np.linspace(0.03, 0.85, 64)))
        for axes, series in zip(panels[:, column], grid.series, strict=True):
            matrix = grid.matrix(response, series)
            texts = None
            if matrix.shape[1] <= _MOST_COLUMNS_ANNOTATED:
                texts = [[_cell_text(x, style) for x in row] for row in matrix.to_numpy()]
            cells = np.ma.masked_invalid(matrix.to_numpy())
            levels = [f"{level:g}" for level in matrix.index]
            image = heat_map(axes, cells, levels, texts, scale, cmap=shades, origin="lower")
            if texts is None:
                figure.colorbar(image, ax=axes)
            label_ticks(axes.xaxis, [f"{level:g}" for level in matrix.columns], upright_up_to=5)
            axes.set_title(literal(": ".join(filter(None, [series, response]))), size="medium")
            axes.set(xlabel=literal(grid.axes[1]), facecolor="#D9D9D9")
    for axes in panels[:, 0]:
        axes.set_ylabel(literal(grid.axes[0]))
    return figure


def _scale(values: pd.Series, style: str) -> mpl.colors.Normalize:
    finite = values[np.isfinite(values)]
    if style.endswith("%") or finite.empty:
        return mpl.colors.Normalize(0, 1)
    return mpl.colors.Normalize(finite.min(), finite.max())
