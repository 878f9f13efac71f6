"""What happens in which order: the phases of training, and the irreps as they appear."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from repuniv_jax import stats
from repuniv_jax.groups._analysis.definitions import LEARNED_THRESHOLD
from repuniv_jax.groups._report.features import by_irrep, can_grok, irreps_of
from repuniv_jax.study import (
    GREY,
    PALETTE,
    Arm,
    Drawing,
    Part,
    Question,
    Results,
    canvas,
    colours,
    legend,
    listed,
    literal,
    pick_arm,
    pick_successful,
    step_axis,
)
from repuniv_jax.study._shared_reporting import drop_crowded_ticks

BLUE, ORANGE, GREEN, PINK = PALETTE[:4]
_SHADES = {"memorisation": "#E4E4E4", "circuit_formation": "#FFE6A8", "cleanup": "#CFE8F7"}
_ENDS = [f"{phase}_end" for phase in _SHADES]
_MOST_NAMED = 4
_MOST_PANELS = 12


def phases_part(arm: Arm) -> Part:
    return Part(Question.WHEN, "Three phases", list(_about_phases(arm)), _PHASES)


def _about_phases(arm: Arm) -> Iterator[str]:
    if "cleanup_end" not in arm.runs or not can_grok(arm):
        return
    yield (
        "The paper describes three phases. A network first memorises its training pairs. It then "
        "forms a circuit, which does not yet show in its answers. Last, it cleans away what it "
        "had memorised."
    )
    ends = arm.runs[_ENDS].dropna()
    if len(ends):
        steps = listed([f"{step:,.0f}" for step in ends.median()])
        yield (
            f"{len(ends)} of {len(arm)} runs go through all three, which typically end at steps "
            f"{steps}."
        )
    else:
        yield "No run here has all three in that order."


def progress_measures(
    results: Results | Arm, arm: str | None = None, run: str | None = None
) -> Figure:
    """Draw one run's progress measures and phases."""
    pick = pick_arm if run else pick_successful
    chosen = pick(results, arm, needs=_PHASES.needs)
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
    drop_crowded_ticks(top.yaxis)
    bottom.set_ylabel("squared norm")
    step_axis(bottom, float(metrics.step[-1]))
    edges = np.array([0, *(float(found.get(end, np.nan)) for end in _ENDS)])
    if np.isfinite(edges).all():
        for (phase, shade), span in zip(_SHADES.items(), itertools.pairwise(edges), strict=True):
            top.axvspan(*span, color=shade, zorder=0, label=phase.replace("_", " "))
            bottom.axvspan(*span, color=shade, zorder=0)
        _widen_phases(bottom, edges, float(metrics.step[-1]))
    legend(figure, top)
    return figure


def _widen_phases(axes: Axes, edges: np.ndarray, last: float) -> None:
    """Give most of the width to the phases, on the scale that leaves the shortest most room."""
    start, end = max(1, edges[1] / 4), min(last, 1.3 * edges[-1])
    on_log = np.diff(np.log([start, *np.maximum(edges[1:], start)])).min() / np.log(end / start)
    on_linear = np.diff(edges).min() / end
    if on_log > on_linear:
        axes.set(xscale="log", xlim=(start, end))
        axes.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))
        axes.xaxis.set_minor_formatter("{x:,.0f}")
    else:
        axes.set(xscale="linear", xlim=(0, end))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _typical_run(arm: Arm) -> str:
    """The run whose phases have the most typical lengths, or else that of the median grok step."""
    ends = arm.runs.set_index("run").reindex(columns=_ENDS).dropna()
    if len(ends):
        lengths = np.log1p(np.diff(ends.to_numpy(float), prepend=0))
        return ends.index[np.abs(lengths - np.median(lengths, axis=0)).sum(axis=1).argmin()]
    grokked = arm.runs.dropna(subset="grok_step").sort_values("grok_step").run
    if len(grokked):
        return grokked.iloc[len(grokked) // 2]
    return arm.runs.sort_values("diverged", kind="stable").run.iloc[0]


_PHASES = Drawing(
    "Phases",
    progress_measures,
    "This is one typical run. Green is the loss that it would have with only its circuit, and pink "
    "the loss on its training pairs without the circuit. The circuit has taken over where pink "
    "rises above green. The lower panel shows the size of the weights.",
    needs="progress_restricted_loss",
    needs_history=True,
    shows_mechanism=True,
)


def statistics(arm: Arm) -> dict[str, Any]:
    """This finding's fields of `AmongGeneralised`."""
    if not (arm.has_history and "test_similarity" in arm.metrics):
        return {}
    times = by_irrep(arm.independent, "learned_at")
    dimensions = by_irrep(arm, "dimension").iloc[0].to_dict()
    return {
        "precedence": stats.precedence(times),
        "order_against_dimension": stats.order_correlation(times, dimensions),
    }


def irreps_part(arm: Arm) -> Part:
    said = list(_about_order(arm))
    return Part(Question.WHEN, "The order in which irreps appear", said, _OVER_TIME)


def _about_order(arm: Arm) -> Iterator[str]:
    if not arm.has_history:
        return
    steps = by_irrep(arm, "learned_at")
    common = steps.loc[:, steps.count() > len(arm) / 4].median().sort_values().head(_MOST_NAMED)
    if len(common):
        named = listed([f"{irrep} at step {step:,.0f}" for irrep, step in common.items()])
        yield f"The runs that learn them typically learn {named}."


def similarity_over_time(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the strongest irreps' logit similarities through training."""
    chosen = pick_successful(results, arm, needs=_OVER_TIME.needs)
    strongest = by_irrep(chosen, "similarity").mean().fillna(0).nlargest(_MOST_PANELS).index
    shown = [irrep for irrep in irreps_of(chosen) if irrep in strongest]
    columns = min(len(shown), 3 if len(shown) <= 9 else 4)
    rows = math.ceil(len(shown) / columns)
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


def _over_time_caption(arm: Arm) -> str:
    which = "one irrep"
    if len(irreps_of(arm)) > _MOST_PANELS:
        which = f"one of the {_MOST_PANELS} strongest irreps"
    caption = (
        f"Each panel shows how strongly {which} shows in the logits, with a line for each run."
    )
    if "test_similarity" not in arm.metrics:
        return f"{caption} Memorising the training pairs raises it too."
    return (
        f"{caption} It is measured on held-out pairs, so memorising cannot raise it. An irrep "
        "counts as learned once it stays above the dotted line."
    )


_OVER_TIME = Drawing(
    "Irreps over time",
    similarity_over_time,
    _over_time_caption,
    needs="n_key_irreps",
    needs_history=True,
    shows_mechanism=True,
)
