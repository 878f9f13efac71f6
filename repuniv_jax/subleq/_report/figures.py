"""Figures of the SUBLEQ study."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repuniv_jax import stats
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
    pick_successful,
    step_axis,
)
from repuniv_jax.subleq._report.networks import COLOURS, labels

_, ORANGE, GREEN, _, RED = PALETTE[:5]
_FOLLOWED = {
    "k_off": "k_off",
    "s_off": "s_off",
    "quadratic_fit": "R\N{SUPERSCRIPT TWO} of a parabola",
    "pointer_attention": "attention on the target",
}
_PATHS = {
    "constructed": ("from hand-built", RED),
    "rescaled": ("from a rescaled copy of itself", ORANGE),
    "trained": ("from another seed", GREEN),
}


def key_overlaps(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the cosines between the position keys of the two pointing heads."""
    chosen = pick_successful(results, arm, needs="overlap")
    overlap = chosen.analysis.overlap.isel(run=0)
    figure, panels = canvas(2, 3, height=5.4, of=chosen, sharex=True, sharey=True)
    for column, (network, title) in enumerate(labels(chosen).items()):
        for pointer, axes in enumerate(panels[:, column]):
            matrix = overlap.sel(network=network, pointer=pointer).to_pandas()
            matrix = matrix.dropna(how="all").dropna(axis=1, how="all")
            image = axes.imshow(matrix if matrix.size else [[0]], vmin=-1, vmax=1, cmap="RdBu_r")
            axes.set_title(f"{title}: {_pointer_names(chosen)[pointer]}", size="medium")
    figure.supxlabel("position", size="medium")
    figure.supylabel("position", size="medium")
    figure.colorbar(image, ax=panels, label="cosine", shrink=0.8)
    return figure


def score_offsets(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw attention score against the distance from the target."""
    chosen = pick_successful(results, arm, needs="offset_score")
    figure, panels = canvas(1, 3, height=3, of=chosen)
    for axes, (network, title) in zip(panels, labels(chosen).items(), strict=True):
        curves = chosen.analysis.offset_score.sel(network=network)
        axes.plot(
            curves.offset,
            curves.values.reshape(-1, len(curves.offset)).T,
            c=COLOURS[network],
            lw=1,
            alpha=0.7,
        )
        axes.set(title=title, xlabel="position minus target")
    panels[0].set_ylabel("score minus the target's")
    return figure


def k_off_by_network(results: Sweeps) -> Figure:
    """Draw k_off and s_off of every network."""
    arms = _learned(results)
    figure, panels = canvas(2, 1, height=6, sharex=True)
    _say_which_runs(figure, arms)
    edges = np.arange(len(arms) + 1) - 0.5
    for axes, name in zip(panels, ("k_off", "s_off"), strict=True):
        for place, arm in enumerate(arms):
            for shift, network in ((-0.15, "untrained"), (0.15, "trained")):
                values = arm.analysis[f"{name}_of"].sel(network=network).values
                label, colour = labels(*arms)[network], COLOURS[network]
                axes.plot(
                    [place + shift] * len(values),
                    values,
                    "o",
                    c=colour,
                    ms=5,
                    alpha=0.7,
                    label=None if place else label,
                )
                axes.vlines(place + shift, *stats.mean_interval(values, 0, 1)[1:], color=colour)
        built = [arm.analysis[f"{name}_of"].sel(network="constructed")[0] for arm in arms]
        axes.stairs(built, edges, baseline=None, color=RED, lw=1.5, label="hand-built")
        axes.set(ylabel=name, ylim=(0, 1.05), xlim=(-0.6, len(arms) - 0.4))
    for column, label, style in (
        ("k_off_random", "random keys", "--"),
        ("welch_bound", "Welch bound", ":"),
    ):
        levels = [arm.column(column)[0] for arm in arms]
        panels[0].stairs(levels, edges, baseline=None, color="black", ls=style, label=label)
    label_ticks(panels[1].xaxis, [arm.label for arm in arms], upright_up_to=4)
    legend(figure, panels[0])
    return figure


def fit_against_k_off(results: Sweeps) -> Figure:
    """Draw the fit of a parabola to the scores, against k_off."""
    arms = _learned(results)
    figure, axes = canvas(height=3.8)
    _say_which_runs(figure, arms)
    for (network, label), marker in zip(labels(*arms).items(), "*ox", strict=True):
        x, y = (
            np.concatenate([arm.analysis[name].sel(network=network) for arm in arms])
            for name in ("k_off_of", "quadratic_fit_of")
        )
        axes.plot(x, y, marker, color=COLOURS[network], ms=14 if marker == "*" else 6, label=label)
    axes.set(
        xlabel="k_off", ylabel="R\N{SUPERSCRIPT TWO} of a parabola", xlim=(0, 1), ylim=(-0.03, 1.06)
    )
    legend(figure, axes)
    return figure


def pointers_over_time(results: Sweeps) -> Figure:
    """Draw the geometry of keys and scores at each snapshot."""
    arms = arms_with("progress_s_off", results)
    figure, panels = canvas(2, 2, height=5.4, sharex=True, sharey=True)
    colour_of = colours([arm.name for arm in arms])
    for axes, (name, title) in zip(panels.flat, _FOLLOWED.items(), strict=True):
        for arm in (x for x in arms if f"progress_{name}" in x.analysis):
            curves = arm.analysis[f"progress_{name}"].dropna("snapshot", how="all")
            style = {"color": colour_of[arm.name], "lw": 1, "ms": 3, "alpha": 0.8}
            lines = axes.plot(curves.snapshot, curves.T, ".-", **style)
            lines[0].set_label(literal(arm.label))
        axes.set(ylabel=title, ylim=(-0.03, 1.03))
    for axes in panels[-1]:
        step_axis(axes, max(arm.column("final_step").max() for arm in arms))
    legend(figure, panels[0, 0])
    return figure


def interpolation_curves(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the accuracy along straight lines in weight space."""
    chosen = pick_successful(results, arm, needs="path_acc")
    figure, axes = canvas(of=chosen)
    for path, (label, colour) in _PATHS.items():
        curves = chosen.analysis.path_acc.reindex(path=[path]).sel(path=path).dropna("run")
        if curves.size:
            axes.plot(curves.fraction, curves.T, ".-", color=colour, lw=1)[0].set_label(label)
    axes.set(xlabel="fraction of the way to the trained network", ylabel="exact next states")
    axes.set_ylim(-0.03, 1.03)
    legend(figure, axes)
    return figure


def head_roles(results: Results | Arm, arm: str | None = None, run: str | None = None) -> Figure:
    """Draw what each head of one run attends to."""
    chosen = pick_successful(results, arm, needs="head_attention")
    own = chosen.analysis.sel(run=run or chosen.runs.run.iloc[0])
    attention = own.head_attention.stack(at=("layer", "head")).to_pandas()
    attention = attention.dropna(how="all").dropna(axis=1, how="all")
    without = own.ablated_acc.to_series().reindex(attention.columns).to_numpy()[None]
    figure, panels = canvas(
        2, 1, height=3.6, of=chosen, sharex=True, height_ratios=(len(attention) or 1, 1)
    )
    for axes, values, names in zip(
        panels,
        (attention.to_numpy(), without),
        (attention.index, ["accuracy without"]),
        strict=True,
    ):
        axes.imshow(values, vmin=0, vmax=1, cmap="Blues", aspect="auto")
        label_ticks(axes.yaxis, list(names))
        if values.shape[1] <= 24:
            annotate(axes, values, [[f"{x:.2f}".removeprefix("0") for x in row] for row in values])
    label_ticks(
        panels[1].xaxis, [f"{layer}.{head}" for layer, head in attention.columns], upright_up_to=24
    )
    panels[0].set_title(literal(own.run.item()), size="medium")
    panels[1].set_xlabel("layer.head")
    return figure


def program_table(results: Sweeps) -> Figure:
    """Draw how many programs of each kind each network runs exactly."""
    arms = arms_with("kind_passed", results)
    passed = pd.concat([arm.analysis.kind_passed.to_pandas() for arm in arms])
    totals = arms[0].analysis.kind_total[0].to_pandas()
    passed["all"], totals["all"] = passed.sum(axis=1), totals.sum()
    failed = (1 - passed / totals).to_numpy() ** 0.5
    figure, axes = canvas(height=0.8 + 0.26 * len(passed))
    axes.imshow(failed, cmap="Oranges", vmin=0, vmax=1, aspect="auto")
    annotate(axes, failed, [[f"{x:.0f}" for x in row] for row in passed.to_numpy()])
    axes.set_xticks(
        range(len(totals)), [f"{k}\nof {x:.0f}" for k, x in totals.items()], fontsize="small"
    )
    label_ticks(axes.yaxis, list(passed.index))
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _learned(results: Sweeps) -> list[Arm]:
    """Each arm's runs that learned the step, or all runs if none did."""
    arms = arms_with("k_off_of", results)
    return [arm.successful for arm in arms if arm.successful] or arms


def _say_which_runs(figure: Figure, arms: list[Arm]) -> None:
    learned = sum(len(arm.successful) for arm in arms)
    title = f"the {learned} that learned the step" if learned else "no run learned the step"
    figure.suptitle(title, x=0.01, ha="left", size="medium", color=GREY if learned else FAILED)


def _pointer_names(arm: Arm) -> tuple[str, str]:
    return ("first", "second") if arm.settings["instruction"] == "reverse" else ("mem[a]", "mem[b]")
