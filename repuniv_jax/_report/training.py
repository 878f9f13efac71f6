"""Figures of training itself."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm, Sweeps
from repuniv_jax._report.figures import (
    FAILED,
    PALETTE,
    arms_with,
    canvas,
    legend,
    literal,
    pick_arm,
    step_axis,
)
from repuniv_jax._report.parts import Drawing
from repuniv_jax._saved import SavedSweep

_MOST_ARMS_WITH_BANDS = 6


def loss_curves(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw the training curves of one arm."""
    chosen = pick_arm(results, arm)
    metrics = chosen.metrics
    scalars = [str(name) for name, x in metrics.items() if x.ndim == 2]
    names = [name for name in chosen.reporter.curves if name in scalars] or scalars[:3]
    figure, panels = canvas(1, max(1, len(names)), height=3, of=chosen, squeeze=False)
    failed = ~chosen.success.runs if chosen.success else np.zeros(len(chosen), bool)
    for axes, name in zip(panels[0], names, strict=False):
        curves = metrics[name].to_pandas().T.replace([np.inf, -np.inf], np.nan)
        for runs, colour in ((~failed, PALETTE[0]), (failed, FAILED)):
            for _, curve in curves.loc[:, runs].items():
                axes.plot(curve.dropna(), color=colour, lw=0.8, alpha=max(0.15, runs.sum() ** -0.5))
        axes.plot(curves[curves.count(axis=1) > len(chosen) / 2].median(axis=1), c="black", lw=1.3)
        axes.set_title(literal(name), size="medium")
        if name.endswith("loss") and (curves > 0).any(axis=None):
            axes.set_yscale("log", nonpositive="mask")
        step_axis(axes, curves.index[-1])
        axes.set_xticks([10**k for k in range(len(str(curves.index[-1])) - 1, 0, -2)] or [0])
    return figure


def waiting_curves(arms: Sequence[Arm], column: str, label: str) -> Figure:
    """Draw the share of runs that have not yet reached a goal, by Kaplan and Meier's estimate.

    Each arm that has a history gets a curve. `column` has the step at which a run reached the goal,
    and `label` is for the vertical axis.
    """
    arms = [arm for arm in arms if arm.has_history]
    figure, axes = canvas()
    styles = itertools.cycle(itertools.product(("-", "--", ":"), PALETTE[:6]))
    for arm, (dashes, colour) in zip(arms, styles, strict=False):
        found = arm.survival(column)
        time = [0, *found.curve.time]
        waiting, low, high = ([1, *found.curve[name]] for name in ("waiting", "low", "high"))
        name = f"{literal(arm.label)} ({found.events}/{len(arm)})"
        axes.step(time, waiting, where="post", ls=dashes, color=colour, label=name)
        if len(arms) <= _MOST_ARMS_WITH_BANDS:
            axes.fill_between(time, low, high, step="post", color=colour, alpha=0.15, lw=0)
        ends = arm.column("final_step")[np.isnan(arm.column(column))]
        ended = found.curve[found.curve.time.isin(ends)]
        axes.plot(ended.time, ended.waiting, "x", color=colour, clip_on=False)
    axes.set(xlabel="step", ylabel=literal(label), ylim=(-0.02, 1.02), xlim=(0, None))
    legend(figure, axes)
    return figure


def _with_goals(sweeps: Sweeps) -> list[Arm]:
    return [arm for arm in arms_with("final_step", sweeps) if arm.goal_verb]


def waiting_caption(arms: Sequence[Arm], column: str, verb: str) -> str:
    """Say how to read `waiting_curves`. `verb` is what a run has done, as in a `Goal`."""
    arms = [arm for arm in arms if arm.has_history]
    caption = f"A line shows the share of runs that have not yet {verb}, so it falls as they do."
    caption += " The band around it is its interval." * (len(arms) <= _MOST_ARMS_WITH_BANDS)
    if any(np.isnan(arm.column(column)).any() for arm in arms):
        caption += " A cross marks runs that were still waiting when they ended."
    return caption


def _curves_caption(arm: Arm) -> str:
    caption = "Each thin line is one run, and the black line is their median."
    if arm.success and not arm.success.runs.all():
        caption += " The runs that did not succeed are red."
    return caption if len(arm) > 1 else "These are the run's measures through training."


TRAINING_CURVES = Drawing("Training curves", loss_curves, _curves_caption, needs_history=True)
"""The figure that every arm gets."""
TIME_TO_GOAL = Drawing(
    "Time to the goal",
    lambda sweeps: waiting_curves(_with_goals(sweeps), GOAL_STEP, "still short of the goal"),
    lambda sweeps: waiting_caption(_with_goals(sweeps), GOAL_STEP, "reached the goal"),
    needs=GOAL_STEP,
    needs_history=True,
    across_arms=True,
)
