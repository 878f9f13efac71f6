"""Forked runs: how often siblings end alike, against the step at which they parted."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax._core.errors import InputError
from repuniv_jax._report.arms import Arm, Sweeps, arms_of
from repuniv_jax._report.figures import (
    GREY,
    PALETTE,
    canvas,
    curve_with_intervals,
    legend,
    mark_levels,
    share_axis,
)
from repuniv_jax._report.formats import SIGNIFICANT, interval_in
from repuniv_jax._report.parts import Drawing, Part, Question, frame_table
from repuniv_jax.stats._shared import representatives

_DEALS = 4999
_SIBLINGS = ["siblings", "siblings_low", "siblings_high"]
_STRANGERS = ["strangers", "strangers_low", "strangers_high"]


def sibling_agreement(arms: Sequence[Arm]) -> pd.DataFrame:
    """A row for each forked arm. Only runs that succeeded count, and a seed counts once."""
    rows = []
    for arm in [arm.successful for arm in arms if arm.is_forked and len(arm.successful) > 1]:
        same = arm.reporter.same_mechanism(arm)
        if same is None:
            continue
        family = representatives(arm.seeds)
        are_known = np.triu(np.isfinite(same), 1)
        are_siblings = np.equal.outer(family, family)
        seeds = len(set(family[(are_known & are_siblings).any(axis=1)]))
        if not seeds:
            continue
        siblings = _share(same[are_known & are_siblings], seeds)
        # Pairs that share a run are not independent, but half as many as there are seeds are.
        strangers = _share(same[are_known & ~are_siblings], len(arm.independent) // 2)
        series = ", ".join(f"{k}={x}" for k, x in arm.swept.items() if k != "fork_at")
        p = _p_of_siblings(same, family)
        rows.append((series, arm.swept["fork_at"], seeds, *siblings, *strangers, p))
    found = pd.DataFrame(rows, columns=["series", "fork_at", "seeds", *_SIBLINGS, *_STRANGERS, "p"])
    found["p_holm"] = stats.holm(found.p)
    return found.sort_values(["series", "fork_at"], kind="stable")


def _p_of_siblings(same: Float[np.ndarray, "runs runs"], family: Int[np.ndarray, "runs"]) -> float:
    """The chance that runs which are dealt into families at random end alike as often."""
    first, second = np.nonzero(np.triu(np.equal.outer(family, family), 1))
    runs = np.tile(np.arange(len(family)), (_DEALS, 1))
    deals = np.vstack([runs[0], np.random.default_rng(0).permuted(runs, axis=1)])
    alike = np.nansum(same[deals[:, first], deals[:, second]], axis=1)
    return float(np.mean(alike >= alike[0]))


def _share(are_same: np.ndarray, independent: int) -> stats.Estimate:
    return stats.wilson(int(are_same.sum()), len(are_same), max(1, independent))


def answer(found: pd.DataFrame, arms: Sequence[Arm]) -> Iterator[str]:
    for series, own in found.groupby("series", sort=False):
        siblings = f"Two siblings with {series}" if series else "Two siblings"
        shares = [
            f"{interval_in(row, 'siblings', '.0%')} of the time if they part at step "
            f"{row['fork_at']:,}"
            for row in own.iloc[sorted({0, len(own) - 1})].to_dict("records")
        ]
        yield (
            f"{siblings} are one network until they are forked. They end with "
            f"{arms[0].reporter.same_mechanism_means} {', and '.join(shares)}."
        )
        strangers = own.strangers.mean()
        if np.isfinite(strangers):
            yield f"For two different seeds it is {strangers:.0%}. {_when_decided(own)}"


def _when_decided(found: pd.DataFrame) -> str:
    decided = found.fork_at[found.p_holm < SIGNIFICANT]
    if decided.empty:
        return "Luck could explain how alike the siblings are."
    return (
        "The earliest fork after which siblings are more alike than luck would explain is at step "
        f"{decided.iloc[0]:,}."
    )


def part(found: pd.DataFrame, arms: Sequence[Arm]) -> Part:
    columns = {"fork_at": "forked at step", "seeds": "", "siblings": "siblings end alike"}
    columns |= {"strangers": "different seeds do", "p_holm": ""}
    table = frame_table(
        "Siblings and different seeds",
        found,
        columns,
        formats={
            "fork_at": lambda row: f"{row['fork_at']:,} {row['series']}",
            "siblings": ".0%",
            "strangers": ".0%",
            "p_holm": ".3f",
        },
        most_rows=None,
    )
    table = table._replace(in_terminal=True, in_opening=True)
    return Part(Question.WHEN, "Forks", list(answer(found, arms)), FORKS, [table])


def fork_agreement(results: Sweeps) -> Figure:
    """Draw how often siblings end with the same mechanism, against the step of their fork."""
    found = sibling_agreement(arms_of(results))
    if found.empty:
        raise InputError(
            "This figure needs siblings that succeeded. Sweep fork_at=100,300 forks=4."
        )
    figure, axes = canvas(height=2.8)
    for (series, own), colour in zip(found.groupby("series"), PALETTE, strict=False):
        label = str(series or "siblings")
        curve_with_intervals(axes, own.fork_at, own[_SIBLINGS], colour, label, size=6)
    strangers, low, high = found[_STRANGERS].mean()
    if np.isfinite(strangers):
        axes.axhline(strangers, color=GREY, ls="--", label="different seeds")
        axes.axhspan(low, high, color=GREY, alpha=0.12, lw=0)
    steps = found.fork_at.unique()
    first_positive = min(steps[steps > 0], default=1)
    axes.set_xscale("symlog", linthresh=first_positive, linscale=0.4)
    axes.set_xlim(0.8 * steps.min() or -0.1 * first_positive, 1.2 * steps.max() + 1)
    mark_levels(axes, steps, ",")
    share_axis(axes)
    axes.set(xlabel="step of the fork", ylabel="pairs that end alike")
    legend(figure, axes)
    return figure


FORKS = Drawing(
    "Siblings by the step of their fork",
    fork_agreement,
    "Each point says how often two siblings end alike, and its bar is its interval. The dashed "
    "line is for two different seeds. Where the points reach 100%, the outcome was already "
    "decided.",
    across_arms=True,
)
