"""Figures of the GCR circuit inside the runs."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from repuniv_jax.groups._analysis.definitions import ABLATIONS
from repuniv_jax.groups._report.features import by_irrep, has_test_pairs, irreps_of
from repuniv_jax.groups._report.statistics import table_means
from repuniv_jax.study import (
    FAILED,
    GREY,
    PALETTE,
    Arm,
    Results,
    Sweeps,
    annotate,
    arms_with,
    canvas,
    colours,
    label_ticks,
    legend,
    literal,
    number_text,
    pick_arm,
    pick_successful,
    shorten,
    step_axis,
    waiting_curves,
)

BLUE, ORANGE, GREEN, PINK = PALETTE[:4]
_PHASES = {"memorisation": "#E4E4E4", "circuit_formation": "#FFE6A8", "cleanup": "#CFE8F7"}
_TINY = 1e-12


def progress_measures(
    results: Results | Arm, arm: str | None = None, run: str | None = None
) -> Figure:
    """Draw one run's progress measures and phases."""
    pick = pick_arm if run else pick_successful
    chosen = pick(results, arm, needs="progress_restricted_loss")
    run = run or _typical_run(chosen)
    found, metrics = chosen.analysis.sel(run=run), chosen.metrics.sel(run=run)
    metrics = metrics.dropna("step", how="all")
    figure, (top, bottom) = canvas(2, 1, height=5, of=chosen, sharex=True, height_ratios=(5, 2))
    for name, colour in (("train", BLUE), ("test", ORANGE)):
        if f"{name}_loss" in metrics:
            top.plot(metrics.step, metrics[f"{name}_loss"], color=colour, label=f"{name} loss")
    for name, label, colour in (
        ("restricted", "only the circuit", GREEN),
        ("excluded", "without the circuit", PINK),
    ):
        curve = found[f"progress_{name}_loss"].dropna("snapshot")
        top.plot(curve.snapshot, curve, "o--", ms=3.5, color=colour, label=label)
    bottom.plot(metrics.step, metrics.weight_norm_sq, color="black")
    top.set(yscale="log", ylabel="loss", title=literal(run))
    bottom.set_ylabel("squared norm")
    step_axis(bottom, float(metrics.step[-1]))
    edges = np.array([0, *(float(found.get(f"{phase}_end", np.nan)) for phase in _PHASES)])
    if np.isfinite(edges).all():
        for (phase, shade), span in zip(_PHASES.items(), itertools.pairwise(edges), strict=True):
            top.axvspan(*span, color=shade, zorder=0, label=phase.replace("_", " "))
            bottom.axvspan(*span, color=shade, zorder=0)
        _widen_phases(bottom, edges, float(metrics.step[-1]))
    legend(figure, top)
    return figure


def _widen_phases(axes: Axes, edges: np.ndarray, last: float) -> None:
    """Give most of the width to the phases, on the scale that leaves the shortest most room."""
    start, end = max(1, edges[1] / 4), min(last, 1.3 * edges[-1])
    on_log = np.diff(np.log([start, *np.maximum(edges[1:], start)])).min() / np.log(end / start)
    is_log = on_log > np.diff(edges).min() / end
    axes.set(xscale="log" if is_log else "linear", xlim=(start * is_log, end))
    if is_log:
        axes.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))
        axes.xaxis.set_minor_formatter("{x:,.0f}")
    axes.xaxis.set_major_formatter("{x:,.0f}")


def corrupted_pairs(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw how the runs answer the pairs that `label_noise` gave a wrong label."""
    chosen = pick_arm(results, arm, needs="corrupted_label_acc")
    figure, axes = canvas(height=2.8, of=chosen)
    for name, label, colour in (
        ("label", "the wrong label", ORANGE),
        ("true", "the true answer", BLUE),
    ):
        curves = chosen.metrics[f"corrupted_{name}_acc"]
        axes.plot(curves.step, curves.T, color=colour, lw=0.9, alpha=0.7)[0].set_label(label)
    step_axis(axes, float(chosen.metrics.step[-1]))
    axes.set(ylabel="share of those pairs", ylim=(-0.03, 1.03))
    legend(figure, axes)
    return figure


def ablations(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the loss under each ablation of a run's key irreps."""
    chosen = pick_successful(results, arm, needs="ablated_loss")
    losses = chosen.analysis.ablated_loss.to_pandas().clip(lower=_TINY)
    figure, axes = canvas(height=3.8, of=chosen)
    spread = np.linspace(-0.2, 0.2, len(losses) + 2)[1:-1]
    known = [name for name in ABLATIONS if losses[name].notnull().any()]
    for row, name in enumerate(known):
        axes.plot(losses[name], row + spread, "o", ms=4, color=BLUE, alpha=0.5, mew=0)
        axes.vlines(losses[name].median(), row - 0.35, row + 0.35, color="black")
    order, is_mse = chosen.setting("group").order, chosen.setting("loss") == "mse"
    axes.axvline((order - 1) / order**2 if is_mse else np.log(order), color=GREY, ls=":")
    axes.set_yticks(range(len(known)), [ABLATIONS[name] for name in known], fontsize="small")
    axes.set(xscale="log", xlabel="loss on all pairs")
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.1), max(high, 10))  # a narrow log axis crowds its labels
    axes.invert_yaxis()
    return figure


def neuron_clusters(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw each run's neurons by irrep."""
    chosen = pick_successful(results, arm, needs="cluster_size")
    sizes = by_irrep(chosen, "cluster_size").assign(dead=chosen.column("dead_neurons"))
    sizes = sizes.sort_values(list(sizes.sum().nlargest(2).index), ascending=False)
    palette = colours(irreps_of(chosen)) | {"dead": "#CCCCCC"}
    named = sizes.sum().nlargest(14).index
    figure, axes = canvas(height=3.8, of=chosen)
    below = np.zeros(len(sizes))
    for name, counts in sizes.loc[:, sizes.any()].items():
        style = {"color": palette[str(name)], "edgecolor": "white", "lw": 0.3}
        axes.bar(
            range(len(sizes)), counts, bottom=below, label=name if name in named else None, **style
        )
        below += counts.to_numpy()
    names = [chosen.short_names[run] for run in sizes.index]
    label_ticks(axes.xaxis, names, upright_up_to=5)
    axes.set(ylabel="neurons", xlim=(-1, len(sizes)))
    legend(figure, axes)
    return figure


def paper_table(results: Sweeps) -> Figure:
    """Draw the paper's table, with a row for each arm."""
    everyone = arms_with("fve_hidden", results)
    arms = [arm.successful for arm in everyone if arm.successful] or everyone
    means = table_means(arms)
    is_share = means.columns.str.startswith("fve")
    shades = np.where(is_share, means.fillna(0), 0)
    texts = [
        [number_text(x, ".1%" if share else ".3g") for x, share in zip(row, is_share, strict=True)]
        for row in means.to_numpy()
    ]
    figure, axes = canvas(height=0.8 + 0.3 * len(arms))
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1.1, aspect="auto")
    annotate(axes, shades, texts)
    headers = [name.removeprefix("fve_").replace("_", "\n") for name in means.columns]
    axes.set_xticks(range(len(headers)), headers, fontsize="small")
    label_ticks(axes.yaxis, [f"{shorten(arm.label, 34)} ({len(arm)})" for arm in arms])
    if not arms[0].successful:
        figure.suptitle("no run generalised", x=0.01, ha="left", size="medium", color=FAILED)
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def survival_curves(results: Sweeps) -> Figure:
    """Draw the share of runs that have not yet grokked."""
    arms = [arm for arm in arms_with("n_key_irreps", results) if has_test_pairs(arm)]
    return waiting_curves(arms, "grok_step", "not yet grokked")


def _typical_run(arm: Arm) -> str:
    """The run whose phases have the most typical lengths, or else that of the median grok step."""
    ends = arm.runs.set_index("run").reindex(columns=[f"{x}_end" for x in _PHASES]).dropna()
    if len(ends):
        lengths = np.log1p(np.diff(ends.to_numpy(float), prepend=0))
        return ends.index[np.abs(lengths - np.median(lengths, axis=0)).sum(axis=1).argmin()]
    if len(having := arm.runs.dropna(subset="grok_step").sort_values("grok_step").run):
        return having.iloc[len(having) // 2]
    return arm.runs.sort_values("diverged", kind="stable").run.iloc[0]
