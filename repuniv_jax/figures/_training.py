"""Figures of training itself."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from repuniv_jax._findings.arms import Arm, Sweeps, pick_arm
from repuniv_jax._findings.groups import grokking
from repuniv_jax._findings.tables import arm_label
from repuniv_jax._results import Results
from repuniv_jax.figures._style import BLUE, PALETTE, arms_with, canvas, legend, literal, step_axis

_SHOWN = {
    "group": ("train_loss", "test_loss", "test_acc"),
    "subleq": ("test_loss", "step_acc", "k_off"),
}


def loss_curves(results: Results | Arm, arm: str | None = None) -> Figure:
    """Training curves, one thin line per run, with their median in black."""
    chosen = pick_arm(results, arm)
    metrics = chosen.metrics
    scalars = [str(name) for name, x in metrics.items() if x.ndim == 2]
    names = _SHOWN.get(chosen.task, scalars[:3])
    figure, panels = canvas(1, max(1, len(names)), height=3, squeeze=False)
    for axes, name in zip(panels[0], names, strict=False):
        curves = metrics[name].to_pandas().T.replace([np.inf, -np.inf], np.nan)
        axes.plot(curves, color=BLUE, lw=0.8, alpha=max(0.15, len(chosen) ** -0.5))
        axes.plot(curves.median(axis=1), color="black", lw=1.3)
        axes.set_title(literal(name), size=11)
        if name.endswith("loss") and (curves > 0).any(axis=None):
            axes.set_yscale("log", nonpositive="mask")
        step_axis(axes, curves.index[-1])
        axes.set_xticks([0, *(10**k for k in range(len(str(curves.index[-1])) - 1, 0, -2))])
    return figure


def survival_curves(results: Sweeps) -> Figure:
    """The share of runs that have not yet grokked (Kaplan-Meier), with 95% bands for up to six
    arms. A cross marks runs that were still waiting at the end."""
    arms = [arm for arm in arms_with("n_key_irreps", results) if arm.has_history]
    figure, axes = canvas()
    styles = itertools.cycle(itertools.product(("-", "--", ":"), PALETTE[:6]))
    for arm, (dashes, colour) in zip(arms, styles, strict=False):
        found = grokking(arm)
        time = [0, *found.curve.time]
        waiting, low, high = ([1, *found.curve[name]] for name in ("waiting", "low", "high"))
        label = f"{literal(arm_label(arm))} ({found.events}/{len(arm)})"
        axes.step(time, waiting, where="post", ls=dashes, color=colour, label=label)
        if len(arms) <= 6:
            axes.fill_between(time, low, high, step="post", color=colour, alpha=0.15, lw=0)
        if found.censored:
            axes.plot(time[-1], waiting[-1], "x", color=colour, clip_on=False)
    axes.set(xlabel="step", ylabel="not yet grokked", ylim=(-0.02, 1.02), xlim=(0, None))
    legend(figure, axes)
    return figure
