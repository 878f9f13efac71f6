"""Figures of training itself."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm, Sweeps, arms_with, pick_arm
from repuniv_jax._report.reporter import Drawing
from repuniv_jax._report.style import PALETTE, canvas, legend, literal, step_axis
from repuniv_jax._results import Results

_MOST_ARMS_WITH_BANDS = 6


def loss_curves(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the training curves of one arm.

    Args:
        results: A sweep's results.
        arm: Which arm; by default the first.

    Returns:
        The figure.
    """
    chosen = pick_arm(results, arm)
    metrics = chosen.metrics
    scalars = [str(name) for name, x in metrics.items() if x.ndim == 2]
    names = [name for name in chosen.reporter.curves if name in scalars] or scalars[:3]
    figure, panels = canvas(1, max(1, len(names)), height=3, squeeze=False)
    for axes, name in zip(panels[0], names, strict=False):
        curves = metrics[name].to_pandas().T.replace([np.inf, -np.inf], np.nan)
        axes.plot(curves, color=PALETTE[0], lw=0.8, alpha=max(0.15, len(chosen) ** -0.5))
        axes.plot(curves.median(axis=1), color="black", lw=1.3)
        axes.set_title(literal(name), size=11)
        if name.endswith("loss") and (curves > 0).any(axis=None):
            axes.set_yscale("log", nonpositive="mask")
        step_axis(axes, curves.index[-1])
        axes.set_xticks([0, *(10**k for k in range(len(str(curves.index[-1])) - 1, 0, -2))])
    return figure


def waiting_curves(arms: Sequence[Arm], column: str, label: str) -> Figure:
    """Draw the share of runs that have not yet reached a goal, by Kaplan and Meier's estimate.

    Args:
        arms: One curve for each that has a history.
        column: The column with the step at which a run reached it.
        label: For the vertical axis.

    Returns:
        The figure.
    """
    arms = [arm for arm in arms if arm.has_history]
    figure, axes = canvas()
    styles = itertools.cycle(itertools.product(("-", "--", ":"), PALETTE[:6]))
    for arm, (dashes, colour) in zip(arms, styles, strict=False):
        found = stats.survival(arm.column(column), arm.column("final_step"))
        time = [0, *found.curve.time]
        waiting, low, high = ([1, *found.curve[name]] for name in ("waiting", "low", "high"))
        name = f"{literal(arm.label)} ({found.events}/{len(arm)})"
        axes.step(time, waiting, where="post", ls=dashes, color=colour, label=name)
        if len(arms) <= _MOST_ARMS_WITH_BANDS:
            axes.fill_between(time, low, high, step="post", color=colour, alpha=0.15, lw=0)
        if found.censored:
            axes.plot(time[-1], waiting[-1], "x", color=colour, clip_on=False)
    axes.set(xlabel="step", ylabel=literal(label), ylim=(-0.02, 1.02), xlim=(0, None))
    legend(figure, axes)
    return figure


def _times_to_goal(sweeps: Sweeps) -> Figure:
    having = {arm.results for arm in arms_with(GOAL_STEP, sweeps)}
    arms = [arm for arm in arms_with("final_step", sweeps) if arm.results in having]
    return waiting_curves(arms, GOAL_STEP, "still short of the goal")


TRAINING_CURVES = Drawing(
    "Training curves",
    loss_curves,
    "One thin line per run, with their median in black.",
    needs_history=True,
)
TIME_TO_GOAL = Drawing(
    "Time to the goal",
    _times_to_goal,
    "The share of runs that have not yet reached the goal (Kaplan-Meier), with 95% bands for up to "
    "six arms. A cross marks runs that were still waiting at the end.",
    needs=GOAL_STEP,
    needs_history=True,
    across_arms=True,
)
