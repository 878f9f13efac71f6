"""Every run beside every other, at the end and through training."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from repuniv_jax._report.arms import Arm, Sweeps
from repuniv_jax._report.figures import (
    PALETTE,
    canvas,
    legend,
    literal,
    pick_successful,
    step_axis,
    successful_with,
)
from repuniv_jax._report.parts import Drawing
from repuniv_jax._report.sameness.pairs import RUNGS, rung_matrices
from repuniv_jax._saved import SIMILARITIES, SavedSweep

COLOURS = dict(zip(RUNGS, PALETTE, strict=False))
_MOST_RUNS_NAMED = 8


def run_similarity(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw how alike every two runs of an arm are, with similar runs next to each other."""
    chosen = pick_successful(results, arm, needs="same_function")
    return _heat_maps([chosen], of=chosen)


def _arm_similarity(results: Sweeps) -> Figure:
    return _heat_maps(successful_with("same_function", results))


def _heat_maps(arms: Sequence[Arm], of: Arm | None = None) -> Figure:
    compared = arms[0].results.analysis.other_run.values
    arms = [_in_order(x.where(x.runs.run.isin(compared).to_numpy())) for x in arms]
    matrices = rung_matrices(Arm.joined(arms))
    figure, panels = canvas(1, max(1, len(matrices)), height=2.4, of=of, squeeze=False, sharey=True)
    edges = np.cumsum([0, *map(len, arms)]) - 0.5
    for axes, (rung, values) in zip(panels.flat, matrices.items(), strict=False):
        image = axes.imshow(values, vmin=0, vmax=1, cmap="Blues", interpolation="nearest")
        axes.set(title=f"same {rung}", xlabel="run", xticks=[], yticks=[], facecolor="#D9D9D9")
        if len(arms) > 1:
            axes.set_yticks((edges[1:] + edges[:-1]) / 2, [literal(x.name, 24) for x in arms])
    if len(arms) == 1 and len(arms[0]) <= _MOST_RUNS_NAMED:
        names = [literal(name, 24) for name in arms[0].short_names.values()]
        panels[0, 0].set_yticks(range(len(names)), names, size="small")
    elif len(arms) == 1:
        panels[0, 0].set_ylabel("run")
    if matrices:
        figure.colorbar(image, ax=panels, label="similarity", shrink=0.7)
    return figure


def _in_order(arm: Arm) -> Arm:
    rows = list(rung_matrices(arm).values())
    if len(arm) < 3 or not rows:
        return arm
    order = hierarchy.leaves_list(hierarchy.linkage(np.nan_to_num(np.hstack(rows)), "average"))
    return Arm(arm.name, arm.results, arm.runs.iloc[order])


def over_time(arm: Arm, rung: str) -> pd.DataFrame | None:
    """By step and run, the mean similarity to the other runs that were followed."""
    variable = f"progress_{SIMILARITIES[rung]}"
    if variable not in arm.analysis:
        return None
    return pd.DataFrame(arm.analysis[variable].to_pandas()).dropna(how="all").T.dropna(how="all")


def agreement_over_time(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw how alike an arm's runs are at each snapshot."""
    chosen = pick_successful(results, arm, needs="progress_same_function")
    figure, axes = canvas(height=2.8, of=chosen)
    for rung, colour in COLOURS.items():
        curves = over_time(chosen, rung)
        if curves is not None:
            axes.plot(curves.mean(axis=1), ".-", color=colour, label=f"same {rung}")
            least, most = curves.min(axis=1), curves.max(axis=1)
            axes.fill_between(curves.index, least, most, color=colour, alpha=0.15, lw=0)
    step_axis(axes, chosen.column("final_step").max())
    axes.set(ylabel="similarity", ylim=(-0.05, 1.05))
    legend(figure, axes)
    return figure


_HOW_TO_READ = (
    "Each small square compares two runs, and darker means more alike. Function compares their "
    "answers, and inputs their answers once the input is shuffled, which shows what they read. "
    "Steps is the order in which they combine it, features what their layers hold, and parts their "
    "neurons or heads one to one. Similar runs stand together, so a family shows as a dark block. "
    "Grey means that two runs were not compared, or that the test could not tell them apart."
)
RUN_SIMILARITY = Drawing(
    "Every run beside every other", run_similarity, _HOW_TO_READ, "same_function"
)
ARM_SIMILARITY = Drawing(
    "The runs of all arms beside each other",
    _arm_similarity,
    _HOW_TO_READ,
    "same_function",
    across_arms=True,
)
OVER_TIME = Drawing(
    "Agreement through training",
    agreement_over_time,
    "How alike up to ten of the runs are at each snapshot. The line is their mean, and the band "
    "goes from the run that is least like the others to the one that is most like them.",
    "progress_same_function",
)
