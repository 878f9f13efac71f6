"""How training went, on any task: its curves, the time to the goal, and how the runs ended."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm, Sweeps, arms_of
from repuniv_jax._report.figures import (
    FAILED,
    GREY,
    PALETTE,
    canvas,
    drop_crowded_ticks,
    label_ticks,
    legend,
    literal,
    pick_arm,
    step_axis,
)
from repuniv_jax._report.formats import interval
from repuniv_jax._report.parts import Drawing
from repuniv_jax._saved import SavedSweep
from repuniv_jax.stats import Survival

_MOST_ARMS_WITH_BANDS = 6


def about_copies(arms: Sequence[Arm]) -> Iterator[str]:
    listed = sum(len(results.runs) for results in {arm.results for arm in arms})
    copies = listed - sum(map(len, arms))
    if not copies:
        return
    cause = "Their seeds made no difference. Check that the first weights come from init_key."
    if any(arm.is_forked for arm in arms):
        cause = "A fork never parts if it has no noise, or if its run ends before it."
    elif any(arm.settings.get("init", "fresh") != "fresh" for arm in arms):
        cause = "Their seeds made no difference. To part them, give init_noise."
    elif not any(arm.has_history for arm in arms):
        cause = "They have the same weights."
    are = "are only copies of others" if copies > 1 else "is only a copy of another"
    yield f"Of the {listed} runs, {copies} {are}. This report leaves copies out. {cause}"


def about_shared_seeds(arm: Arm) -> Iterator[str]:
    if len(arm.independent) < len(arm):
        yield (
            f"These runs share seeds, so they count as {len(arm.independent)} runs: each test "
            "takes that many, and each interval is as wide as for that many."
        )


def loss_curves(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw the training curves of one arm."""
    chosen = pick_arm(results, arm)
    metrics = chosen.metrics
    scalars = [str(name) for name, x in metrics.items() if x.ndim == 2]
    names = [name for name in chosen.reporter.curves if name in scalars] or scalars[:3]
    figure, panels = canvas(1, max(1, len(names)), height=3, of=chosen, squeeze=False)
    failed = ~chosen.runs.run.isin(chosen.successful.runs.run).to_numpy()
    for axes, name in zip(panels[0], names, strict=False):
        curves = metrics[name].to_pandas().T.replace([np.inf, -np.inf], np.nan)
        for runs, colour in ((~failed, PALETTE[0]), (failed, FAILED)):
            for _, curve in curves.loc[:, runs].items():
                axes.plot(curve.dropna(), color=colour, lw=0.8, alpha=max(0.15, runs.sum() ** -0.5))
        axes.plot(curves[curves.count(axis=1) > len(chosen) / 2].median(axis=1), c="black", lw=1.3)
        axes.set_title(literal(name), size="medium")
        if name.endswith("loss") and (curves > 0).any(axis=None):
            axes.set_yscale("log", nonpositive="mask")
            drop_crowded_ticks(axes.yaxis)
        step_axis(axes, curves.index[-1])
        axes.set_xticks([10**k for k in range(len(str(curves.index[-1])) - 1, 0, -2)] or [0])
    return figure


def _curves_caption(arm: Arm) -> str:
    if len(arm) == 1:
        return "These are the run's measures through training."
    caption = "Each thin line is one run, and the black line is their median."
    if len(arm.successful) < len(arm):
        caption += " The runs that did not succeed are red."
    return caption


TRAINING_CURVES = Drawing("Training curves", loss_curves, _curves_caption, needs_history=True)
"""The figure that every arm gets."""


def time_to_goal(found: Survival, verb: str) -> str:
    """A sentence on how many runs reached a goal, and when. `verb` is as in a `Goal`."""
    if not found.events:
        return f"No run {verb} by step {found.curve.time.iloc[-1]:,.0f}."
    count = f"{found.events} of {found.events + found.censored} {verb} at least once"
    if not math.isfinite(found.median.value):
        return f"{count}, which is too few to give a typical time."
    if found.median.value == 0:
        return f"{count}, and half of all runs had done so before any training."
    return f"{count}, and half of all runs had done so by step {interval(found.median, ',.0f')}."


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


def waiting_caption(arms: Sequence[Arm], column: str, verb: str) -> str:
    """Say how to read `waiting_curves`. `verb` is what a run has done, as in a `Goal`."""
    arms = [arm for arm in arms if arm.has_history]
    caption = f"A line shows the share of runs that have not yet {verb}, so it falls as they do."
    if len(arms) <= _MOST_ARMS_WITH_BANDS:
        caption += " The band around it is its interval."
    if any(np.isnan(arm.column(column)).any() for arm in arms):
        caption += " A cross marks runs that were still waiting when they ended."
    return caption


def _with_goals(sweeps: Sweeps) -> list[Arm]:
    return [arm for arm in arms_of(sweeps) if arm.goal_verb]


TIME_TO_GOAL = Drawing(
    "Time to the goal",
    lambda sweeps: waiting_curves(_with_goals(sweeps), GOAL_STEP, "still short of the goal"),
    lambda sweeps: waiting_caption(_with_goals(sweeps), GOAL_STEP, "reached the goal"),
    needs=GOAL_STEP,
    needs_history=True,
    across_arms=True,
)


def endings(results: Sweeps) -> Figure:
    """Draw how the runs of each arm ended, as shares of one bar."""
    arms = [arm for arm in arms_of(results) if arm.success]
    if not arms:
        raise InputError("These runs have no goal, so there is no telling how they ended.")
    counts = pd.DataFrame([Counter(map(str, arm.reporter.endings(arm))) for arm in arms]).fillna(0)
    verbs = {arm.success.verb for arm in arms if arm.success}
    shares = counts.div(counts.sum(axis=1), axis=0)[sorted(counts, key=lambda x: x not in verbs)]
    figure, axes = canvas(height=min(12, 0.9 + 0.25 * len(arms)))
    others = iter([FAILED, PALETTE[1], GREY, *PALETTE[3:]])
    before = np.zeros(len(arms))
    for name, share in shares.items():
        colour = PALETTE[0] if name in verbs else next(others)
        axes.barh(range(len(arms)), share, left=before, color=colour, label=literal(name))
        before += share.to_numpy()
    label_ticks(axes.yaxis, [arm.label for arm in arms])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlim=(0, 1), ylim=(len(arms) - 0.4, -0.6), xlabel="share of the runs")
    legend(figure, axes)
    return figure


ENDINGS = Drawing(
    "How the runs ended",
    endings,
    "Each bar is one arm, and its colours show how its runs were doing at their last step. A run "
    "that relapsed had succeeded for a while.",
    across_arms=True,
    when=lambda sweeps: any(arm.success for arm in arms_of(sweeps)),
)
