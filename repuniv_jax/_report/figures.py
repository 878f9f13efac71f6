"""What all figures share: the choice of an arm, size, colours and the treatment of text."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._report.arms import Arm, Sweeps, arms_of, successful_of
from repuniv_jax._saved import SavedSweep

# Okabe and Ito's palette, then three of Paul Tol's: all safe for colour-blind readers.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000"),
    *("#882255", "#999933", "#332288"),
)
"""Blue, orange, green, pink, red, and five more."""
GREY = "#666666"
"""The colour of controls and side notes."""
FAILED = "#B3261E"
"""The colour of runs that did not succeed."""
_WIDTH, _NARROW = 9.0, 5.0


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain `Figure` only once pyplot has been used."""
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def canvas(
    rows: int = 1, columns: int = 1, height: float = 3.4, *, of: Arm | None = None, **options: Any
) -> tuple[Figure, Any]:
    """A figure that pyplot does not track, and one axes or an array of them.

    `height` is in inches, for a figure 9 inches wide. If matplotlib's `figure.figsize` is set, the
    figure takes its width. The arm that it is `of` is named above it. `options` are for
    `Figure.subplots`.
    """
    width = _WIDTH
    if mpl.rcParams["figure.figsize"] != mpl.rcParamsDefault["figure.figsize"]:
        width = mpl.rcParams["figure.figsize"][0]
    if of:
        height += 0.3  # for its name
    scale = max(width / _WIDTH, mpl.rcParams["font.size"] / 10)  # text needs its room at any width
    figure = _Figure(figsize=(width, scale * height), layout="constrained")
    if of is not None:
        write_above(figure, literal(of.title, 110), color=GREY if of.successful else FAILED)
    axes = figure.subplots(rows, columns, **options)
    for one in np.ravel(axes):
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def write_above(figure: Figure, text: str, **style: Any) -> None:
    figure.suptitle(text, x=0.01, ha="left", size="medium", **style)


def colours(names: Sequence[str]) -> dict[str, Any]:
    """One colour per name, by its place in the list."""
    if len(names) <= len(PALETTE):
        return dict(zip(names, PALETTE, strict=False))
    return dict(zip(names, mpl.colormaps["viridis"](np.linspace(0, 0.9, len(names))), strict=True))


def literal(text: object, width: int = 40) -> str:
    """User text that matplotlib will not read as a formula, or hide from a legend."""
    safe = shorten(text, width).replace("$", r"\$")
    if safe.startswith("_"):
        return f" {safe}"
    return safe


def step_axis(axes: Axes, last: float) -> None:
    """Steps on a log scale that still has room for step 0."""
    axes.set_xscale("symlog", linthresh=10, linscale=0.3)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))
    axes.set(xlim=(0, max(last, 1)), xlabel="step")
    axes.xaxis.set_minor_locator(NullLocator())


def drop_crowded_ticks(axis: Any) -> None:
    """Over many decades, the small ticks of a log scale are clutter, and slow to draw."""
    low, high = axis.get_view_interval()
    if high > 1000 * low:
        axis.set_minor_locator(NullLocator())


def share_axis(axes: Axes) -> None:
    """Percentages up the side, with room for a mark at 0 or at 100%."""
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(-0.04, 1.04)


def mark_levels(axes: Axes, levels: Sequence[float] | np.ndarray, style: str, **text: Any) -> None:
    """Put ticks at the values that a setting took, and nowhere else."""
    axes.set_xticks(levels, [f"{level:{style}}" for level in levels], **text)
    axes.xaxis.set_minor_locator(NullLocator())


def label_ticks(axis: Any, names: Sequence[object], *, upright_up_to: int = 8) -> None:
    """Name the positions 0, 1, ..., turning or thinning the names so that they do not collide.

    `axis` is such as `axes.xaxis`.
    """
    stride = math.ceil(len(names) / 64)
    room = axis.figure.get_figwidth() / _WIDTH * 10 / mpl.rcParams["font.size"]
    is_turned = axis.axis_name == "x" and len(names) > upright_up_to * room
    axis.set_ticks(
        range(0, len(names), stride),
        [literal(name) for name in names[::stride]],
        rotation=90 if is_turned else 0,
        fontsize="x-small" if len(names) > 24 else "small",
    )


def annotate(axes: Axes, values: np.ndarray, texts: Sequence[Sequence[str]]) -> None:
    """Write on a heat map's cells, in white where `values`, from 0 to 1, say that they are dark."""
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > 0.6 else "black"
        axes.text(column, row, texts[row][column], ha="center", va="center", size="small", c=colour)


def heat_map(
    axes: Axes,
    values: Float[np.ndarray, "rows columns"],
    row_names: Sequence[object],
    texts: Sequence[Sequence[str]] | None,
    norm: Normalize | None = None,
    **style: Any,
) -> AxesImage:
    """Draw a table of shaded cells. Without a `norm`, the values go from 0 to 1."""
    darkness = values
    if norm is None:
        style = {"cmap": "Blues", "vmin": 0, "vmax": 1} | style
    else:
        darkness = np.ma.filled(norm(values), 0)
    image = axes.imshow(values, norm=norm, aspect="auto", **style)
    label_ticks(axes.yaxis, row_names)
    if texts is not None:
        annotate(axes, darkness, texts)
    return image


def head_columns(axes: Axes, headings: Sequence[str]) -> None:
    """Name a heat map's columns above them, as a table does."""
    axes.set_xticks(range(len(headings)), headings, fontsize="small")
    axes.xaxis.tick_top()
    hide_frame(axes)


def hide_frame(axes: Any) -> None:
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def curve_with_intervals(
    axes: Axes, places: ArrayLike, estimates: ArrayLike, colour: str, label: str, size: float = 5
) -> None:
    """`estimates` has a row for each place, with its value and its two bounds."""
    values, low, high = np.asarray(estimates, float).T
    axes.plot(places, values, "o-", ms=size, color=colour, label=literal(label) or None)
    axes.vlines(places, low, high, color=colour, alpha=0.45, lw=2)


def error_bars(axes: Axes, places: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
    """Draw vertical intervals, with a white edge so that they show on any colour."""
    width = 1.2 if np.size(places) < 20 else 0.5
    edge = [withStroke(linewidth=2.5 * width, foreground="white")]
    axes.vlines(places, low, high, color="black", lw=width, path_effects=edge)


def legend(figure: Figure, axes: Axes) -> None:
    """Put a legend of the labels in `axes` to the right of a figure, or below a narrow one."""
    handles, labels = axes.get_legend_handles_labels()
    if not handles:
        return
    place: Any = "outside lower center"
    columns = 2
    if figure.get_figwidth() >= _NARROW:
        place = "outside right upper"
        lines = int(42 * figure.get_figheight() / mpl.rcParams["font.size"])
        columns = math.ceil(len(handles) / lines)
    figure.legend(handles, labels, loc=place, ncols=columns, frameon=False, fontsize="small")


def pick_arm(source: SavedSweep | Arm, name: str | None = None, needs: str = "final_step") -> Arm:
    """The arm that a figure function was asked to draw: by default, the first.

    If it lacks the variable of the analysis that the figure `needs`, an `InputError` says so.
    """
    if isinstance(source, SavedSweep):
        arms = {arm.name: arm for arm in arms_of(source)}
        if name is None:
            name = next(iter(arms))
        if name not in arms:
            raise InputError(f"{source.folder} has no arm '{name}'. {suggest(name, arms)}")
        source = arms[name]
    if needs not in source.analysis:
        raise InputError(
            f"This figure needs {needs}, which arm {source.name} lacks: it is of another task, "
            "unfinished, or without history."
        )
    return source


def pick_successful(
    source: SavedSweep | Arm, name: str | None = None, needs: str = "final_step"
) -> Arm:
    """`pick_arm`, for a figure of mechanism: only the runs that succeeded.

    If none did, it is the whole arm, whose title says so.
    """
    arm = pick_arm(source, name, needs)
    if arm.successful and needs in arm.successful.analysis:
        return arm.successful
    return arm


def arms_with(variable: str, sweeps: Sweeps) -> list[Arm]:
    """The arms whose analysis has a variable. If none does, an `InputError` says so."""
    arms = arms_of(sweeps)
    return [arm for arm in arms if variable in arm.analysis] or [pick_arm(arms[0], needs=variable)]


def successful_with(variable: str, sweeps: Sweeps) -> list[Arm]:
    """`arms_with`, narrowed to the runs that succeeded. If none did, it is the whole arms."""
    arms = arms_with(variable, sweeps)
    return successful_of(arms) or arms
