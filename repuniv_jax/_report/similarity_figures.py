"""Whether runs are the same, on any task: the figures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.cluster import hierarchy

from repuniv_jax._report.arms import Arm, Sweeps
from repuniv_jax._report.figures import (
    GREY,
    PALETTE,
    arms_with,
    canvas,
    legend,
    literal,
    pick_successful,
    step_axis,
)
from repuniv_jax._report.similarity import QUESTIONS, matrix, over_time, similarity_of
from repuniv_jax._saved import SavedSweep

_TITLES = {
    "function": "same function",
    "inputs": "same inputs",
    "parts": "same parts",
    "geometry": "same geometry",
}


def run_similarity(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw how alike every two runs of an arm are, with similar runs next to each other."""
    chosen = pick_successful(
        results, arm, needs="cka" if "cka" in results.analysis else "same_function"
    )
    return _heat_maps([chosen], of=chosen)


def arm_similarity(results: Sweeps) -> Figure:
    """The same for all arms of one sweep together."""
    return _heat_maps([x.successful for x in arms_with("same_function", results) if x.successful])


def _heat_maps(arms: Sequence[Arm], of: Arm | None = None) -> Figure:
    compared = arms[0].results.analysis.other_run.values
    arms = [_in_order(x.where(x.runs.run.isin(compared).to_numpy())) for x in arms]
    everyone = Arm.joined(arms)
    matrices = {kind: x for kind in _TITLES if (x := matrix(everyone, kind)) is not None}
    figure, panels = canvas(1, max(1, len(matrices)), height=2.7, of=of, squeeze=False, sharey=True)
    edges = np.cumsum([0, *map(len, arms)]) - 0.5
    for axes, (kind, values) in zip(panels.flat, matrices.items(), strict=False):
        image = axes.imshow(values, vmin=0, vmax=1, cmap="Blues", interpolation="nearest")
        axes.set(title=_TITLES[kind], xlabel="run", xticks=[], yticks=[], facecolor="#D9D9D9")
        if len(arms) > 1:
            axes.set_yticks((edges[1:] + edges[:-1]) / 2, [literal(x.name, 24) for x in arms])
    if matrices:
        panels[0, 0].set_ylabel("run" * (len(arms) == 1))
        figure.colorbar(image, ax=panels, label="similarity", shrink=0.7)
    return figure


def _in_order(arm: Arm) -> Arm:
    rows = [x for kind in _TITLES if (x := matrix(arm, kind)) is not None]
    if len(arm) < 3 or not rows:
        return arm
    order = hierarchy.leaves_list(hierarchy.linkage(np.nan_to_num(np.hstack(rows)), "average"))
    return Arm(arm.name, arm.results, arm.runs.iloc[order])


def input_reliance(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw how much each run relies on each column of the input, in its family's colour."""
    chosen = pick_successful(results, arm, needs="reliance")
    shares = chosen.analysis.reliance.dropna("column", how="all").to_pandas().dropna()
    found = similarity_of(chosen)
    families = [x.runs for x in found.split.families] if found and found.split else []
    figure, axes = canvas(height=2.6, of=chosen)
    for number, runs in enumerate(families or [list(shares.index)]):
        style = {"color": PALETTE[number], "lw": 0.8, "alpha": max(0.2, len(runs) ** -0.4)}
        lines = axes.plot(shares.loc[runs].T, ".-", **style)
        lines[0].set_label(f"family {number + 1}" if families else None)
    if "untrained_reliance" in chosen.analysis:
        untrained = chosen.analysis.untrained_reliance.mean("run").to_pandas()
        axes.plot(untrained, "--", color=GREY, label="untrained")
    axes.set(xlabel="column of the input", ylabel="share of the reliance", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(figure, axes)
    return figure


def agreement_over_time(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw how alike an arm's runs are at each snapshot."""
    chosen = pick_successful(results, arm, needs="progress_same_function")
    figure, axes = canvas(height=2.8, of=chosen)
    for kind, colour in zip(QUESTIONS, PALETTE, strict=False):
        if (curves := over_time(chosen, kind)) is not None:
            axes.plot(curves.mean(axis=1), ".-", color=colour, label=_TITLES[kind])
            least, most = curves.min(axis=1), curves.max(axis=1)
            axes.fill_between(curves.index, least, most, color=colour, alpha=0.15, lw=0)
    step_axis(axes, chosen.column("final_step").max())
    axes.set(ylabel="similarity", ylim=(-0.05, 1.05))
    legend(figure, axes)
    return figure
