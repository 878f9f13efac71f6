"""The order in which networks combine their inputs, as a tree or a grid."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from repuniv_jax._core.errors import InputError
from repuniv_jax._report.arms import Arm, Sweeps, arms_of
from repuniv_jax._report.figures import (
    PALETTE,
    canvas,
    hide_frame,
    label_ticks,
    literal,
    pick_successful,
)
from repuniv_jax._report.parts import Drawing
from repuniv_jax._report.sameness.families import runs_by_family
from repuniv_jax._report.sameness.pairs import has_room
from repuniv_jax._saved import SavedSweep

_MOST_PANELS = 4
_LETTERS_IN_A_ROW = 24
_LEAST_FIT_OF_A_TREE = 0.9
_ONE_STEP = 0.15  # of a layer. Meetings that are closer than this are drawn as one


def steps_taken(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw the order in which an arm's runs combine the columns of the input, for each family."""
    chosen = pick_successful(results, arm, needs="meeting")
    if not _can_be_drawn(chosen):
        raise InputError(
            f"Arm {chosen.name} has no steps to draw. Either no run succeeded, or there is no "
            "hooked layer by which some columns have met and others have yet to."
        )
    depths = {name: _depths(chosen, runs) for name, runs in runs_by_family(chosen).items()}
    return _panels(depths, of=chosen)


def _steps_of_arms(results: Sweeps) -> Figure:
    arms = [arm.successful for arm in arms_of(results) if _can_be_drawn(arm)]
    return _panels({arm.name: _depths(arm, list(arm.runs.run)) for arm in arms})


def _can_be_drawn(arm: Arm) -> bool:
    runs = arm.successful
    if not runs or "meeting" not in runs.analysis:
        return False
    return has_room(runs, "steps")


def _depths(arm: Arm, runs: list[str]) -> pd.DataFrame:
    """The mean layer by which two columns have met, of the columns that most of the runs use."""
    meeting = arm.analysis.meeting.sel(run=runs)
    is_used = meeting.notnull().any("other_column").mean("run") > 0.5
    used = meeting.column.values[is_used.values]
    table = pd.DataFrame(meeting.sel(column=used, other_column=used).mean("run").to_pandas())
    return table.fillna(table.max(axis=None))


def _panels(depths: Mapping[str, pd.DataFrame], of: Arm | None = None) -> Figure:
    shown = list(depths.items())[:_MOST_PANELS]
    figure, panels = canvas(1, len(shown), height=2.8, of=of, squeeze=False)
    for axes, (name, table), colour in zip(panels[0], shown, PALETTE, strict=False):
        axes.set_title(literal(name), size="medium")
        if len(table) < 2:
            axes.text(0.5, 0.5, "nothing to combine", ha="center", transform=axes.transAxes)
            axes.set_axis_off()
            continue
        distances = squareform(table.to_numpy(), checks=False)
        tree = hierarchy.linkage(distances, "average")
        misfit = np.mean((hierarchy.cophenet(tree) - distances) ** 2)
        if misfit <= (1 - _LEAST_FIT_OF_A_TREE) * distances.var() + _ONE_STEP**2 / 10:
            _draw_tree(axes, tree, list(table.index), colour)
        else:
            _draw_grid(figure, axes, table)
    return figure


def _draw_tree(axes: Axes, tree: np.ndarray, names: list[str], colour: str) -> None:
    for join in range(1, len(tree)):
        if tree[join, 2] - tree[join - 1, 2] < _ONE_STEP:
            tree[join, 2] = tree[join - 1, 2]
    layout = hierarchy.dendrogram(tree, no_plot=True)
    for across, up in zip(layout["icoord"], layout["dcoord"], strict=True):
        axes.plot((np.array(across) - 5) / 10, up, color=colour, lw=2)  # leaves are at 5, 15, ...
    _name_columns(axes, [names[leaf] for leaf in layout["leaves"]])
    axes.set(ylabel="combined later \N{RIGHTWARDS ARROW}", yticks=[])
    axes.set(xlim=(-0.7, len(names) - 0.3), ylim=(0, None))
    hide_frame(axes)


def _draw_grid(figure: Figure, axes: Axes, table: pd.DataFrame) -> None:
    cells = np.where(np.eye(len(table), dtype=bool), np.nan, table.to_numpy())
    image = axes.imshow(cells, cmap="Blues_r")
    _name_columns(axes, list(table.index))
    label_ticks(axes.yaxis, list(table.index))
    axes.set(facecolor="#D9D9D9", aspect="auto")
    bar = figure.colorbar(image, ax=axes, shrink=0.8)
    bar.set_ticks([np.nanmin(cells), np.nanmax(cells)], labels=["first", "last"])


def _name_columns(axes: Axes, names: list[str]) -> None:
    label_ticks(axes.xaxis, names, upright_up_to=_LETTERS_IN_A_ROW // max(map(len, names)))
    axes.set_xlabel("column of the input")


_HOW_TO_READ = (
    "Read a tree from the bottom up: two columns join at the height at which the network first "
    "combines them. Where no tree fits, a grid is drawn, in which two columns that are combined "
    "sooner have a darker square. Columns that the runs do not use are left out."
)
STEPS = Drawing("The order of the steps", steps_taken, _HOW_TO_READ, "meeting", when=_can_be_drawn)
STEPS_OF_ARMS = Drawing(
    "The order of each arm's steps",
    _steps_of_arms,
    _HOW_TO_READ,
    "meeting",
    across_arms=True,
    when=lambda results: any(map(_can_be_drawn, arms_of(results))),
)
