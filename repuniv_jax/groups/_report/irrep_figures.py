"""Figures of which irreps the runs learned."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from repuniv_jax import stats
from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD, LEARNED_THRESHOLD
from repuniv_jax.groups._report import published
from repuniv_jax.groups._report.statistics import (
    by_irrep,
    irreps_of,
    is_the_papers_problem,
    key_table,
)
from repuniv_jax.study import (
    Arm,
    Results,
    canvas,
    colours,
    label_ticks,
    pick_arm,
)

GREY = "#777777"
_MOST_PANELS = 12


def irrep_heatmap(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw each run's final logit similarity with each irrep.

    Args:
        results: A sweep's results.
        arm: Which arm; by default the first.

    Returns:
        The figure.
    """
    chosen = pick_arm(results, arm, needs="n_key_irreps")
    key = key_table(chosen)
    order = np.lexsort(~key.to_numpy().T[::-1])
    values = by_irrep(chosen, "similarity").where(key).iloc[order]
    names = [chosen.short_names[run] for run in values.index]
    figure, axes = canvas(
        height=min(11, 1.6 + len(irreps_of(chosen)) * (0.25 if key.shape[1] < 24 else 0.12))
    )
    norm = LogNorm(KEY_THRESHOLD, 1)
    image = axes.imshow(
        values.T, aspect="auto", cmap="viridis_r", norm=norm, interpolation="nearest"
    )
    label_ticks(axes.xaxis, names, upright_up_to=5)
    label_ticks(axes.yaxis, irreps_of(chosen))
    figure.colorbar(image, label="logit similarity", pad=0.02)
    return figure


def irrep_frequencies(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw how often each irrep is key.

    Args:
        results: A sweep's results.
        arm: Which arm; by default the first.

    Returns:
        The figure.
    """
    chosen = pick_arm(results, arm, needs="n_key_irreps")
    found, places = stats.frequencies(key_table(chosen)), np.arange(len(irreps_of(chosen)))
    has_paper = is_the_papers_problem(chosen)
    figure, axes = canvas()

    def bars(offset: float, estimates: np.ndarray, **style: object) -> None:
        share, low, high = estimates.T
        axes.bar(places + offset, share, 0.38 if has_paper else 0.7, **style)
        axes.vlines(places + offset, low, high, color="black", lw=1 if len(places) < 20 else 0.4)

    ours = found[["share", "low", "high"]].to_numpy()
    bars(-0.2 * has_paper, ours, color=list(colours(irreps_of(chosen)).values()))
    if has_paper:
        paper = [
            stats.wilson(published.S5_KEY_COUNTS[x], published.S5_RUNS) for x in irreps_of(chosen)
        ]
        bars(0.2, np.array(paper), color="#CCCCCC", label="the paper's 50 seeds")
        axes.legend(frameon=False, loc="upper right")
    label_ticks(axes.xaxis, irreps_of(chosen))
    axes.set(ylim=(0, 1.02), ylabel=f"key in, of {len(chosen)} run{'s' * (len(chosen) > 1)}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0.01)
    return figure


def similarity_over_time(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the strongest irreps' logit similarities through training.

    Args:
        results: A sweep's results.
        arm: Which arm; by default the first.

    Returns:
        The figure.
    """
    chosen = pick_arm(results, arm, needs="n_key_irreps")
    strongest = by_irrep(chosen, "similarity").mean().fillna(0).nlargest(_MOST_PANELS).index
    shown = [irrep for irrep in irreps_of(chosen) if irrep in strongest]
    columns = min(len(shown), 3 if len(shown) <= 9 else 4)
    rows = -(-len(shown) // columns)
    figure, panels = canvas(rows, columns, 0.6 + 1.8 * rows, sharey=True, squeeze=False)
    steps, opacity = chosen.metrics.step.values, max(0.25, len(chosen) ** -0.5)
    for axes, irrep in zip(panels.flat, shown, strict=False):
        curves = chosen.metrics.similarity.sel(irrep=irrep).values.T
        axes.plot(steps, curves, color=colours(irreps_of(chosen))[irrep], lw=0.9, alpha=opacity)
        axes.axhline(LEARNED_THRESHOLD, color=GREY, ls=":", lw=1)
        axes.set_title(irrep, size=10)
        axes.locator_params(axis="x", nbins=4)
    for axes in panels.flat[len(shown) :]:
        axes.set_visible(False)
    figure.supxlabel("step", size=10)
    figure.supylabel("logit similarity", size=10)
    return figure


def run_similarity(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the CKA between the neurons of every two runs.

    Args:
        results: A sweep's results.
        arm: Which arm; by default the first.

    Returns:
        The figure.
    """
    chosen = pick_arm(results, arm, needs="cka")
    key = key_table(chosen)
    key = key[key.index.isin(chosen.analysis.other_run.values)]
    names = list(key.index[np.lexsort(~key.to_numpy().T[::-1])])
    figure, panels = canvas(1, 2, height=3.9)
    for axes, variable, title in zip(
        panels, ("cka", "untrained_cka"), ("trained", "untrained"), strict=True
    ):
        matrix = chosen.analysis[variable].sel(run=names, other_run=names)
        image = axes.imshow(matrix, vmin=0, vmax=1, cmap="cividis", interpolation="nearest")
        axes.set(title=title, xlabel="run", ylabel="run", xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="CKA", shrink=0.9)
    return figure
