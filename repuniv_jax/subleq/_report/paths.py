"""Whether a trained network is the hand-built one, by the straight line between their weights."""

import math
from collections.abc import Iterator, Mapping

from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.study import (
    PALETTE,
    Arm,
    Drawing,
    Part,
    Question,
    Results,
    canvas,
    interval,
    legend,
    pick_successful,
)
from repuniv_jax.subleq._report.statistics import COLOURS, AmongLearned, bounded_mean
from repuniv_jax.subleq._settings import RESCALING

_COLLAPSED = 0.5
_PATHS = {
    "constructed": ("from hand-built", COLOURS["constructed"]),
    "rescaled": ("from a rescaled copy of itself", PALETTE[1]),
    "trained": ("from another seed", PALETTE[2]),
}


def lowest_accuracies(arm: Arm) -> dict[str, stats.Estimate] | None:
    if "path_acc" not in arm.analysis:
        return None
    by_path = arm.analysis.path_acc.min("fraction").to_pandas()
    return {str(path): bounded_mean(accuracies, 1) for path, accuracies in by_path.items()}


def part(found: AmongLearned) -> Part:
    said = list(_about_interpolation(found.lowest_accuracy_on_path or {}))
    return Part(Question.SAME, "The same as the hand-built network?", said, _INTERPOLATION)


def _about_interpolation(lowest: Mapping[str, stats.Estimate]) -> Iterator[str]:
    """The post takes a collapse on the way from the hand-built network to show two mechanisms."""
    known = {path: found for path, found in lowest.items() if math.isfinite(found.value)}
    if not {"constructed", "rescaled"} <= known.keys():
        return
    built, control = known["constructed"], known["rescaled"]
    yield (
        "On a straight line from the hand-built weights to a trained network's, accuracy falls to "
        f"{interval(built, '.0%')}. As a control, we start from that same trained network, with "
        f"some weights scaled by {RESCALING} in a way that keeps its function. Accuracy then falls "
        f"to {interval(control, '.0%')}."
    )
    if built.value > _COLLAPSED:
        yield "There is no collapse, so nothing here tells the two mechanisms apart."
    elif control.value > _COLLAPSED:
        yield "So a change of scale of that size does not explain the collapse."
    else:
        yield "Scale alone is enough for a collapse, so this does not show two mechanisms."


def interpolation_curves(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the accuracy along straight lines in weight space."""
    chosen = pick_successful(results, arm, needs=_INTERPOLATION.needs)
    figure, axes = canvas(of=chosen)
    for path, (label, colour) in _PATHS.items():
        curves = chosen.analysis.path_acc.reindex(path=[path]).sel(path=path).dropna("run")
        if curves.size:
            axes.plot(curves.fraction, curves.T, ".-", color=colour, lw=1)[0].set_label(label)
    axes.set(xlabel="fraction of the way to the trained network", ylabel="exact next states")
    axes.set_ylim(-0.03, 1.03)
    legend(figure, axes)
    return figure


_INTERPOLATION = Drawing(
    "Interpolation",
    interpolation_curves,
    "Each line follows the accuracy as the weights move in a straight line to a trained network. "
    "The rescaled copy computes exactly what that network does, so a dip in its line comes from "
    "scale alone.",
    needs="path_acc",
    shows_mechanism=True,
)
