"""How a head finds a memory cell: the shape of its scores, and the overlap of its keys."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.stats._shared import representatives
from repuniv_jax.study import (
    FAILED,
    GREY,
    Arm,
    Drawing,
    Part,
    Question,
    Results,
    Sweeps,
    arms_with,
    canvas,
    change,
    colours,
    interval,
    label_ticks,
    legend,
    listed,
    literal,
    pick_successful,
    step_axis,
)
from repuniv_jax.study._shared_reporting import successful_of, successful_with, write_above
from repuniv_jax.subleq._report.statistics import (
    COLOURS,
    AmongLearned,
    at_start,
    labels,
    starts_untrained,
)

_LEAST_ATTENTION = 0.5
_LEAST_FIT_OF_A_HILL = 0.5
_FOLLOWED = {
    "k_off": "k_off",
    "s_off": "s_off",
    "quadratic_fit": "R\N{SUPERSCRIPT TWO} of a parabola",
    "pointer_attention": "attention on the target",
}


def answer(arms: Sequence[Arm]) -> Iterator[str]:
    """Of runs that all learned the step."""
    analysed = [arm for arm in arms if "pointer_attention" in arm.analysis]
    if not analysed:
        return
    fit = np.concatenate([arm.column("quadratic_fit") for arm in analysed])
    attention = np.concatenate([arm.column("pointer_attention") for arm in analysed])
    is_pointing = attention >= _LEAST_ATTENTION
    hills = np.sum(is_pointing & (fit >= _LEAST_FIT_OF_A_HILL))
    spikes = is_pointing.sum() - hills
    how = "a memory cell with an attention head that points at it"
    if is_pointing.all():
        yield f"All of them read {how}."
    elif is_pointing.sum() == 1:
        yield f"1 of the {len(fit)} reads {how}."
    else:
        yield f"{is_pointing.sum()} of the {len(fit)} read {how}."
    if spikes and hills:
        yield (
            f"{hills} point with a smooth hill of scores, as a hand-built network does, and "
            f"{spikes} with a sharp spike."
        )
    elif spikes:
        yield (
            "They point with a sharp spike of scores, where a hand-built network has a smooth hill."
        )
    elif hills:
        yield "They point with a smooth hill of scores, as a hand-built network does."


def scores_part(found: AmongLearned) -> Part:
    said = []
    if {"pointer_attention", "quadratic_fit"} <= found.means.keys():
        attention = interval(found.means["pointer_attention"], ".0%")
        fit = interval(found.means["quadratic_fit"], ".0%")
        said.append(
            f"The pointing heads put {attention} of their attention on the right cell. In the "
            "hand-built network, the score falls off around that cell as a parabola. In these "
            f"networks, a parabola explains {fit} of how it falls off."
        )
    return Part(Question.HOW, "How a head finds a memory cell", said, SCORES)


def score_offsets(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw attention score against the distance from the target."""
    chosen = pick_successful(results, arm, needs=SCORES.needs)
    figure, panels = canvas(1, 3, height=3, of=chosen)
    for axes, (network, title) in zip(panels, labels(chosen).items(), strict=True):
        curves = chosen.analysis.offset_score.sel(network=network)
        by_head = curves.values.reshape(-1, len(curves.offset))
        axes.plot(curves.offset, by_head.T, c=COLOURS[network], lw=1, alpha=0.7)
        axes.set(title=title, xlabel="position minus target")
    panels[0].set_ylabel("score minus the target's")
    return figure


SCORES = Drawing(
    "Score against offset",
    score_offsets,
    "Each line shows how strongly one head scores the cells around the one that it must read, "
    "which is at 0. A smooth hill means that neighbours score nearly as well. A spike means that "
    "only the right cell stands out.",
    needs="offset_score",
    shows_mechanism=True,
)


def keys_part(arm: Arm, found: AmongLearned) -> Part:
    said = []
    for name, built in (found.constructed or {}).items():
        trained, before = (interval(found.means[x], ".2f") for x in (name, f"{name}_init"))
        said.append(
            f"After training, {name} is {trained}. It is {before} {at_start(arm)}, and "
            f"{built:.2f} in the hand-built network."
        )
    return Part(Question.HOW, "How much the keys overlap", said, _KEYS)


def key_overlaps(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the cosines between the position keys of the two pointing heads."""
    chosen = pick_successful(results, arm, needs=_KEYS.needs)
    overlap = chosen.analysis.overlap.isel(run=0)
    pointers = ("mem[a]", "mem[b]")
    if chosen.settings["instruction"] == "reverse":
        pointers = ("first", "second")
    figure, panels = canvas(2, 3, height=5.4, of=chosen, sharex=True, sharey=True)
    for column, (network, title) in enumerate(labels(chosen).items()):
        for pointer, axes in enumerate(panels[:, column]):
            matrix = overlap.sel(network=network, pointer=pointer).to_pandas()
            matrix = matrix.dropna(how="all").dropna(axis=1, how="all")
            if matrix.empty:
                matrix = [[0]]
            image = axes.imshow(matrix, vmin=-1, vmax=1, cmap="RdBu_r")
            axes.set_title(f"{title}: {pointers[pointer]}", size="medium")
    figure.supxlabel("position", size="medium")
    figure.supylabel("position", size="medium")
    figure.colorbar(image, ax=panels, label="cosine", shrink=0.8)
    return figure


_KEYS = Drawing(
    "Key overlaps",
    key_overlaps,
    "A cell is red where a pointing head's keys for two positions point the same way, and blue "
    "where they are opposite. The trained network is the first run.",
    needs="overlap",
    shows_mechanism=True,
)


def against_untrained(arms: Sequence[Arm]) -> dict[str, stats.Comparison]:
    """The change from the initial weights. Networks that share their seed count as one."""
    inits = [init for arm in arms for init, _ in arm.seeds]
    was_trained_here = pd.Series(inits).notna()
    is_sound = ~np.concatenate([arm.runs.diverged for arm in arms])

    def by_start(name: str) -> Float[np.ndarray, "starts"]:
        values = pd.Series(np.concatenate([arm.column(name) for arm in arms]))
        known = values.where(was_trained_here & is_sound)
        return known.groupby(representatives(inits)).mean().to_numpy()

    return {
        name: stats.compare_means(by_start(f"{name}_init"), by_start(name), paired=True)
        for name in ("k_off", "s_off")
        if all(name in arm.runs for arm in arms)
    }


def changes_in_computers(arms: Sequence[Arm]) -> dict[str, stats.Comparison]:
    computers = _computers(arms)
    if not computers:
        return {}
    return against_untrained(computers)


def _computers(arms: Sequence[Arm]) -> list[Arm]:
    """The runs that learned to compute, from untrained weights."""
    computing = [arm for arm in successful_of(arms) if arm.settings["instruction"] != "reverse"]
    return list(filter(starts_untrained, computing))


def overlaps_part(arms: Sequence[Arm]) -> Part:
    changes = [f"{name} by {change(x)}" for name, x in changes_in_computers(arms).items()]
    said = []
    if changes and len(arms) > 1:
        inits = [init for arm in _computers(arms) for init, _ in arm.seeds]
        said.append(
            f"Over {len(inits)} networks, training changes {listed(changes)}. Networks from one "
            f"seed count as one, which leaves {len(set(inits))}."
        )
    title = "The same overlap in every network?"
    return Part(Question.SAME, title, said, OVERLAPS, is_folded=not said)


def k_off_by_network(results: Sweeps) -> Figure:
    """Draw k_off and s_off of every network."""
    arms = successful_with(OVERLAPS.needs, results)
    figure, panels = canvas(2, 1, height=6, sharex=True)
    _say_which_runs(figure, arms)
    edges = np.arange(len(arms) + 1) - 0.5
    for axes, name in zip(panels, ("k_off", "s_off"), strict=True):
        for place, arm in enumerate(arms):
            for shift, network in ((-0.15, "untrained"), (0.15, "trained")):
                values = arm.analysis[f"{name}_of"].sel(network=network).values
                colour = COLOURS[network]
                places = np.full(len(values), place + shift)
                (dots,) = axes.plot(places, values, "o", c=colour, ms=5, alpha=0.7)
                if place == 0:
                    dots.set_label(labels(*arms)[network])
                axes.vlines(place + shift, *stats.mean_interval(values, 0, 1)[1:], color=colour)
        built = [arm.analysis[f"{name}_of"].sel(network="constructed")[0] for arm in arms]
        colour = COLOURS["constructed"]
        axes.stairs(built, edges, baseline=None, color=colour, lw=1.5, label="hand-built")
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


OVERLAPS = Drawing(
    "k_off by network",
    k_off_by_network,
    "Each dot is one network, and a bar is an arm's interval. The dashed line is where random keys "
    "would be. The dotted line, the Welch bound, is a floor for so many keys in so few dimensions.",
    needs="k_off_of",
    across_arms=True,
    shows_mechanism=True,
)


def fit_against_k_off(results: Sweeps) -> Figure:
    """Draw the fit of a parabola to the scores, against k_off."""
    arms = successful_with(_FITS.needs, results)
    figure, axes = canvas(height=3.8)
    _say_which_runs(figure, arms)
    marks = {"constructed": ("*", 14), "trained": ("o", 6), "untrained": ("x", 6)}
    for network, (marker, size) in marks.items():
        x, y = (
            np.concatenate([arm.analysis[name].sel(network=network) for arm in arms])
            for name in ("k_off_of", "quadratic_fit_of")
        )
        axes.plot(x, y, marker, color=COLOURS[network], ms=size, label=labels(*arms)[network])
    axes.set(xlabel="k_off", ylabel=_FOLLOWED["quadratic_fit"], xlim=(0, 1), ylim=(-0.03, 1.06))
    legend(figure, axes)
    return figure


_FITS = Drawing(
    "Quadratic fit against k_off",
    fit_against_k_off,
    "Each mark is one network. Those that point as the hand-built one does are at the top right.",
    needs=OVERLAPS.needs,
    across_arms=True,
    shows_mechanism=True,
)
FITS_PART = Part(Question.SAME, "Two measures of pointing", drawing=_FITS, is_folded=True)


def _say_which_runs(figure: Figure, arms: list[Arm]) -> None:
    learned = sum(len(arm.successful) for arm in arms)
    if learned:
        write_above(figure, f"the {learned} that learned the step", color=GREY)
    else:
        write_above(figure, "no run learned the step", color=FAILED)


def pointers_over_time(results: Sweeps) -> Figure:
    """Draw the geometry of keys and scores at each snapshot."""
    arms = arms_with(_OVER_TIME.needs, results)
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


_OVER_TIME = Drawing(
    "Pointers through training",
    pointers_over_time,
    "Each line is one run, whether or not it learned the task. All panels but the first are about "
    "the two pointing heads.",
    needs="progress_s_off",
    needs_history=True,
    across_arms=True,
)
FORMING_PART = Part(Question.WHEN, "How the pointing heads form", drawing=_OVER_TIME)
