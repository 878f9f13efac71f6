"""What all figures share: size, colours and the treatment of text."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from repuniv_jax._errors import InputError, shorten
from repuniv_jax._findings.arms import Arm, Sweeps, arms_of

# Okabe and Ito's palette, then three of Paul Tol's: all safe for colour-blind readers.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
BLUE, ORANGE, GREEN, PINK, RED = PALETTE[:5]
GREY = "#777777"
WIDTH = 9.0


def canvas(
    rows: int = 1, columns: int = 1, height: float = 3.4, **options: Any
) -> tuple[Figure, Any]:
    """A figure that pyplot does not track, and its axes."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for one in np.ravel(axes):
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def colours(names: Sequence[str]) -> dict[str, Any]:
    """One colour per name, by its place in the list."""
    if len(names) <= len(PALETTE):
        return dict(zip(names, PALETTE, strict=False))
    return dict(zip(names, mpl.colormaps["viridis"](np.linspace(0, 0.9, len(names))), strict=True))


def literal(text: object, width: int = 40) -> str:
    """User text that matplotlib will not read as a formula, or hide from a legend."""
    safe = shorten(text, width).replace("$", r"\$")
    return f" {safe}" if safe.startswith("_") else safe


def step_axis(axes: Axes, last: float) -> None:
    """Steps on a log scale that still has room for step 0."""
    axes.set_xscale("symlog", linthresh=10, linscale=0.3)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))
    axes.set(xlim=(0, max(last, 1)), xlabel="step")


def label_ticks(axis: Any, names: Sequence[object], *, upright_up_to: int = 8) -> None:
    """Name the positions 0, 1, ..., turning or thinning the names so that they do not collide."""
    stride = -(-len(names) // 64)
    is_turned = axis.axis_name == "x" and len(names) > upright_up_to
    axis.set_ticks(
        range(0, len(names), stride),
        [literal(name) for name in names[::stride]],
        rotation=90 if is_turned else 0,
        fontsize=7 if len(names) > 24 else 9,
    )


def annotate(axes: Axes, values: np.ndarray, texts: Sequence[Sequence[str]]) -> None:
    """Write on a heat map's cells, in white where they are dark."""
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > 0.6 else "black"
        axes.text(column, row, texts[row][column], ha="center", va="center", size=8, c=colour)


def legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        columns = -(-len(handles) // int(4.2 * figure.get_figheight()))
        options = {"frameon": False, "fontsize": 9, "ncols": columns}
        figure.legend(handles, labels, loc="outside right upper", **options)


def require(arm: Arm, variable: str) -> None:
    if variable not in arm.analysis:
        raise InputError(
            f"This figure needs {variable}, which arm {arm.name} lacks: it is of another task, "
            "unfinished, or without history."
        )


def arms_with(variable: str, sweeps: Sweeps) -> list[Arm]:
    arms = arms_of(sweeps)
    having = [arm for arm in arms if variable in arm.analysis]
    require((having or arms)[0], variable)
    return having
