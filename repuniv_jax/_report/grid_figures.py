"""A grid's response curves, or its phase diagram."""

from collections import Counter

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from repuniv_jax._config.declared import run_fields
from repuniv_jax._config.registry import CUSTOM, study_or_none
from repuniv_jax._core.errors import InputError
from repuniv_jax._report.arms import Arm, Sweeps, arms_of
from repuniv_jax._report.figures import (
    FAILED,
    GREY,
    PALETTE,
    annotate,
    canvas,
    label_ticks,
    legend,
    literal,
)
from repuniv_jax._report.formats import listed
from repuniv_jax._report.grids import Grid, cell_text, grid_of
from repuniv_jax._saved import SavedSweep

_COLOUR_MAPS = ("Blues", "Purples", "Greens")
_MOST_COLUMNS_ANNOTATED = 6
_LEAST_RATIO_FOR_LOG = 10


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
    return draw_grid(grid)


def endings(results: Sweeps) -> Figure:
    """Draw how the runs of each arm ended, as shares of one bar."""
    arms = [arm for arm in arms_of(results) if arm.success]
    if not arms:
        raise InputError("These runs have no goal, so there is no telling how they ended.")
    counts = pd.DataFrame([Counter(map(str, arm.reporter.endings(arm))) for arm in arms]).fillna(0)
    verbs = {arm.success.verb for arm in arms if arm.success}
    shares = counts.div(counts.sum(axis=1), axis=0)[sorted(counts, key=lambda x: x not in verbs)]
    figure, axes = canvas(height=min(12, 0.9 + 0.25 * len(arms)))
    others, before = iter([FAILED, PALETTE[1], GREY, *PALETTE[3:]]), np.zeros(len(arms))
    for name, share in shares.items():
        colour = PALETTE[0] if name in verbs else next(others)
        axes.barh(range(len(arms)), share, left=before, color=colour, label=literal(name))
        before += share.to_numpy()
    label_ticks(axes.yaxis, [arm.label for arm in arms])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlim=(0, 1), ylim=(len(arms) - 0.4, -0.6), xlabel="share of the runs")
    legend(figure, axes)
    return figure


def draw_grid(grid: Grid) -> Figure:
    return _curves(grid) if len(grid.axes) == 1 else _heat_maps(grid)


def grid_caption(grid: Grid, arm: Arm) -> str:
    fields = run_fields(arm.study if study_or_none(arm.study) else CUSTOM)
    settings = [f"{x} ({fields[x].metadata['help']})" if x in fields else x for x in grid.axes]
    shown = listed([f"the {response}" for response in grid.styles])
    return f"This shows {shown}, against {listed(settings)}. {_how_to_read(grid)}"


def _how_to_read(grid: Grid) -> str:
    if len(grid.axes) == 1:
        caption = "Each point is one arm, and its bar is its interval."
        if not np.isfinite(grid.points.value).all():
            caption += " A point is missing where too few runs succeeded."
        return caption
    caption = "Each cell is one arm, and darker means higher."
    if not np.isfinite(grid.points.value).all():
        caption += " A cell is grey where too few runs succeeded."
    return caption


def _curves(grid: Grid) -> Figure:
    figure, panels = canvas(1, len(grid.styles), height=2.9, squeeze=False)
    for axes, (response, style) in zip(panels[0], grid.styles.items(), strict=True):
        for series, colour in zip(grid.series, PALETTE, strict=False):
            own = grid.of(response, series)[["value", "low", "high"]].sort_index()
            own = own.replace(np.inf, np.nan)
            axes.plot(own.value, "o-", ms=5, color=colour, label=literal(series) or None)
            axes.vlines(own.index, own.low, own.high, color=colour, alpha=0.45, lw=2)
        _setting_axis(axes, grid.axes[0], own.index.to_numpy(float))
        axes.set_title(literal(response), size="medium")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _, style=style: f"{y:{style}}"))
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
    shown = levels[:: -(-len(levels) // 7)]
    axes.set_xticks(shown, [f"{level:g}" for level in shown], fontsize="small")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(literal(name))


def _heat_maps(grid: Grid) -> Figure:
    rows = len(grid.matrix(next(iter(grid.styles)), grid.series[0]))
    height = len(grid.series) * (1.1 + 0.36 * min(rows, 10))
    figure, panels = canvas(len(grid.series), len(grid.styles), height, squeeze=False, sharey=True)
    for column, (response, style) in enumerate(grid.styles.items()):
        values = grid.points.value[grid.points.response == response]
        finite = values[np.isfinite(values)]
        scale = mpl.colors.Normalize(*((0, 1) if style.endswith("%") else (None, None)))
        scale.autoscale_None(finite if len(finite) else [0, 1])
        shades = mpl.colormaps[_COLOUR_MAPS[column % len(_COLOUR_MAPS)]]
        shades = mpl.colors.ListedColormap(shades(np.linspace(0.03, 0.85, 64)))
        for axes, series in zip(panels[:, column], grid.series, strict=True):
            matrix = grid.matrix(response, series)
            cells = np.ma.masked_invalid(matrix.to_numpy())
            axes.set_facecolor("#D9D9D9")
            image = axes.imshow(cells, cmap=shades, norm=scale, aspect="auto", origin="lower")
            if matrix.shape[1] <= _MOST_COLUMNS_ANNOTATED:
                texts = [[cell_text(x, style) for x in row] for row in matrix.to_numpy()]
                annotate(axes, np.ma.filled(scale(cells), 0), texts)
            else:
                figure.colorbar(image, ax=axes)
            label_ticks(axes.xaxis, [f"{x:g}" for x in matrix.columns], upright_up_to=5)
            label_ticks(axes.yaxis, [f"{x:g}" for x in matrix.index])
            axes.set_title(literal(": ".join(filter(None, [series, response]))), size="medium")
            axes.set(xlabel=literal(grid.axes[1]), ylabel=literal(grid.axes[0]) * (column == 0))
    return figure
