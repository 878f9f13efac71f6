"""Figures of which irreps the runs learned."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from repuniv_jax import stats
from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD, LEARNED_THRESHOLD
from repuniv_jax.groups._report import published
from repuniv_jax.groups._report.features import (
    by_irrep,
    has_generalised,
    irreps_of,
    is_the_papers_problem,
    key_table,
    kind_order,
    kinds_of,
    used_by_kind,
    used_or_key,
)
from repuniv_jax.study import (
    FAILED,
    GREY,
    Arm,
    InputError,
    Results,
    Sweeps,
    arms_with,
    canvas,
    colours,
    error_bars,
    label_ticks,
    legend,
    literal,
    pick_arm,
    pick_successful,
)

MOST_PANELS = 12
# From a pale blue that still shows against white, so that the weakest cells are the faintest.
_STRENGTHS = ListedColormap(mpl.colormaps["Blues"](np.linspace(0.15, 1, 128)))


def irrep_heatmap(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw each run's final logit similarity with each irrep."""
    chosen = pick_arm(results, arm, needs="n_key_irreps")
    key, failed = key_table(chosen), ~has_generalised(chosen)
    order = np.lexsort([*~key.to_numpy().T[::-1], failed])
    values = by_irrep(chosen, "similarity").where(key).iloc[order]
    height = min(11, 1.6 + key.shape[1] * (0.25 if key.shape[1] < 24 else 0.12))
    figure, axes = canvas(height=height, of=chosen)
    norm = LogNorm(KEY_THRESHOLD, 1)
    image = axes.imshow(values.T, _STRENGTHS, norm, aspect="auto", interpolation="nearest")
    generalised = values.index[: np.sum(~failed)]
    _mark_disagreements(axes, key.loc[generalised], used_or_key(chosen).loc[generalised])
    names = [chosen.short_names[run].removeprefix("seed") for run in values.index]
    label_ticks(axes.xaxis, names, upright_up_to=24 if max(map(len, names)) < 3 else 5)
    axes.set(xlabel="run", ylabel="irrep")
    label_ticks(axes.yaxis, irreps_of(chosen))
    if failed.any():
        veil = {"facecolor": (1, 1, 1, 0.55), "edgecolor": FAILED, "hatch": "//", "lw": 0}
        axes.axvspan(len(generalised) - 0.5, len(key) - 0.5, **veil)
        axes.set_title("did not learn", loc="right", size="medium", color=FAILED)
    figure.colorbar(image, label="strength", pad=0.02, ticks=[0.01, 0.1, 1], format="{x:g}")
    return figure


def _mark_disagreements(axes: Axes, key: pd.DataFrame, used: pd.DataFrame) -> None:
    for marker, cells in (("x", key & ~used), ("o", used & ~key)):
        axes.plot(*np.nonzero(cells.to_numpy()), marker, color="black", ms=5, mfc="none")


def irrep_frequencies(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw how often each irrep is key."""
    chosen = pick_successful(results, arm, needs="n_key_irreps")
    found, places = (
        stats.frequencies(key_table(chosen), len(chosen.independent)),
        np.arange(len(irreps_of(chosen))),
    )
    has_paper = is_the_papers_problem(chosen)
    figure, axes = canvas(of=chosen)

    def bars(offset: float, estimates: np.ndarray, **style: object) -> None:
        share, low, high = estimates.T
        axes.bar(places + offset, share, 0.38 if has_paper else 0.7, **style)
        error_bars(axes, places + offset, low, high)

    ours = found[["share", "low", "high"]].to_numpy()
    bars(-0.2 * has_paper, ours, color=list(colours(irreps_of(chosen)).values()))
    used = used_or_key(chosen).mean().to_numpy()
    if chosen.successful and (differs := used != ours[:, 0]).any():
        diamonds = {"color": "white", "mec": "black", "ms": 6, "zorder": 3, "clip_on": False}
        axes.plot(places[differs] - 0.2 * has_paper, used[differs], "D", label="used", **diamonds)
    if has_paper:
        paper = [
            stats.wilson(published.S5_KEY_COUNTS[x], published.S5_RUNS) for x in irreps_of(chosen)
        ]
        bars(0.2, np.array(paper), color="#CCCCCC", label="the paper's 50 seeds")
    legend(figure, axes)
    label_ticks(axes.xaxis, irreps_of(chosen))
    axes.set(ylim=(0, 1.02), ylabel="runs in which it is key")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0.01)
    return figure


def irreps_by_type(results: Sweeps) -> Figure:
    """Draw what share of its irreps of each dimension and type an arm uses, whatever its group."""
    arms = [arm.successful for arm in arms_with("n_key_irreps", results) if arm.successful]
    if not arms:
        raise InputError("No run generalised, so no irreps are used. The report says what to try.")
    kinds = sorted({kind for arm in arms for kind in kinds_of(arm)}, key=kind_order)
    figure, axes = canvas(height=3)
    width, palette = 0.8 / len(arms), colours([arm.name for arm in arms])
    for number, arm in enumerate(arms):
        used, offered = used_by_kind(arm), kinds_of(arm).value_counts()
        estimates = [stats.mean_interval(used[kind] / offered[kind], 0, 1) for kind in used]
        share, low, high = np.transpose(estimates)
        places = used.columns.map(kinds.index) - 0.4 + (number + 0.5) * width
        label = f"{literal(arm.label)} ({len(arm)} run{'s' * (len(arm) > 1)})"
        axes.bar(places, share, width, color=palette[arm.name], label=label)
        axes.bar(places, 1, width, color="#EEEEEE", edgecolor="white", zorder=0)
        error_bars(axes, places, low, high)
    label_ticks(axes.xaxis, kinds, upright_up_to=6)
    axes.set(ylim=(0, 1.02), ylabel="irreps used, of the group's")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, axes)
    return figure


def similarity_over_time(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the strongest irreps' logit similarities through training."""
    chosen = pick_successful(results, arm, needs="n_key_irreps")
    strongest = by_irrep(chosen, "similarity").mean().fillna(0).nlargest(MOST_PANELS).index
    shown = [irrep for irrep in irreps_of(chosen) if irrep in strongest]
    columns = min(len(shown), 3 if len(shown) <= 9 else 4)
    rows = -(-len(shown) // columns)
    figure, panels = canvas(rows, columns, 0.6 + 1.8 * rows, of=chosen, sharey=True, squeeze=False)
    is_on_test_pairs = "test_similarity" in chosen.metrics
    curves = chosen.metrics["test_similarity" if is_on_test_pairs else "similarity"]
    opacity, palette = max(0.25, len(chosen) ** -0.5), colours(irreps_of(chosen))
    for axes, irrep in zip(panels.flat, shown, strict=False):
        for _, curve in curves.sel(irrep=irrep).to_pandas().iterrows():
            axes.plot(curve.dropna(), color=palette[irrep], lw=0.9, alpha=opacity)
        if is_on_test_pairs:
            axes.axhline(LEARNED_THRESHOLD, color=GREY, ls=":", lw=1)
        axes.set_title(irrep, size="medium")
        axes.locator_params(axis="x", nbins=4)
    for axes in panels.flat[len(shown) :]:
        axes.set_visible(False)
    figure.supxlabel("step", size="medium")
    figure.supylabel("strength in the logits", size="medium")
    return figure
