"""Forked runs: how often siblings end alike, against the step at which they parted."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from repuniv_jax import stats
from repuniv_jax._core.errors import InputError
from repuniv_jax._report.arms import Arm, Sweeps, arms_of
from repuniv_jax._report.figures import GREY, PALETTE, canvas, legend, literal
from repuniv_jax._report.formats import SIGNIFICANT, interval
from repuniv_jax._report.parts import Drawing, Part, Question, Table

_DEALS = 4999
_SHARES = [f"{who}{end}" for who in ("siblings", "strangers") for end in ("", "_low", "_high")]


def sibling_agreement(arms: Sequence[Arm]) -> pd.DataFrame:
    """A row for each forked arm. Only runs that succeeded count, and a seed counts once."""
    rows = []
    for arm in [arm.successful for arm in arms if arm.is_forked and len(arm.successful) > 1]:
        if (same := arm.reporter.same_mechanism(arm)) is None:
            continue
        seed = pd.factorize(pd.Series(arm.seeds))[0]
        is_pair, are_siblings = np.triu(np.isfinite(same), 1), np.equal.outer(seed, seed)
        seeds = len(set(seed[(is_pair & are_siblings).any(axis=1)]))
        siblings = _share(same[is_pair & are_siblings], seeds)
        # Pairs that share a run are not independent, but half as many as there are seeds are.
        strangers = _share(same[is_pair & ~are_siblings], len(arm.independent) // 2)
        series = ", ".join(f"{k}={x}" for k, x in arm.swept.items() if k != "fork_at")
        p = _p_of_siblings(same, seed)
        rows += [(series, arm.swept["fork_at"], seeds, *siblings, *strangers, p)] * bool(seeds)
    found = pd.DataFrame(rows, columns=["series", "fork_at", "seeds", *_SHARES, "p"])
    return found.assign(p_holm=stats.holm(found.p)).sort_values(
        ["series", "fork_at"], kind="stable"
    )


def _p_of_siblings(same: np.ndarray, seed: np.ndarray) -> float:
    """The chance that runs which are dealt into families at random end alike as often."""
    first, second = np.nonzero(np.triu(np.equal.outer(seed, seed), 1))
    runs = np.tile(np.arange(len(seed)), (_DEALS, 1))
    deals = np.vstack([runs[0], np.random.default_rng(0).permuted(runs, axis=1)])
    alike = np.nansum(same[deals[:, first], deals[:, second]], axis=1)
    return float(np.mean(alike >= alike[0]))


def _share(are_same: np.ndarray, independent: int) -> stats.Estimate:
    return stats.wilson(int(are_same.sum()), len(are_same), max(1, independent))


def answer(found: pd.DataFrame, arms: Sequence[Arm]) -> Iterator[str]:
    for series, own in found.groupby("series", sort=False):
        first, last, where = own.iloc[0], own.iloc[-1], f" with {series}" * bool(series)
        shares = [
            f"{_estimate(row, 'siblings')} of the time if they part at step {row.fork_at:,}"
            for row in ([first, last] if len(own) > 1 else [first])
        ]
        yield (
            f"Two siblings{where} are one network until they are forked. They end with "
            f"{arms[0].reporter.same_mechanism_means} {', and '.join(shares)}."
        )
        if np.isfinite(strangers := own.strangers.mean()):
            decided = own.fork_at[own.p_holm < SIGNIFICANT]
            yield f"For two different seeds it is {strangers:.0%}. " + (
                "The earliest fork after which siblings are more alike than luck would explain is "
                f"at step {decided.iloc[0]:,}."
                if len(decided)
                else "Luck could explain how alike the siblings are."
            )


def part(found: pd.DataFrame, arms: Sequence[Arm]) -> Part:
    rows = [
        [
            f"{x.fork_at:,} {x.series}",
            str(x.seeds),
            _estimate(x, "siblings"),
            _estimate(x, "strangers"),
            f"{x.p_holm:.3f}",
        ]
        for _, x in found.iterrows()
    ]
    header = ["forked at step", "seeds", "siblings end alike", "different seeds do", "corrected p"]
    table = Table("Siblings and different seeds", header, rows, in_terminal=True, in_opening=True)
    return Part(Question.WHEN, "Forks", list(answer(found, arms)), FORKS, [table])


def fork_agreement(results: Sweeps) -> Figure:
    """Draw how often siblings end with the same mechanism, against the step of their fork."""
    if (found := sibling_agreement(arms_of(results))).empty:
        raise InputError(
            "This figure needs siblings that succeeded. Sweep fork_at=100,300 forks=4."
        )
    figure, axes = canvas(height=2.8)
    for (series, own), colour in zip(found.groupby("series"), PALETTE, strict=False):
        axes.plot(
            own.fork_at, own.siblings, "o-", color=colour, label=literal(series or "siblings")
        )
        axes.vlines(
            own.fork_at, own.siblings_low, own.siblings_high, color=colour, alpha=0.45, lw=2
        )
    strangers, low, high = found[_SHARES[3:]].mean()
    if np.isfinite(strangers):
        axes.axhline(strangers, color=GREY, ls="--", label="different seeds")
        axes.axhspan(low, high, color=GREY, alpha=0.12, lw=0)
    steps = found.fork_at.unique()
    axes.set_xscale("symlog", linthresh=min(steps[steps > 0], default=1), linscale=0.4)
    axes.set_xlim(
        0.8 * steps.min() or -0.1 * min(steps[steps > 0], default=1), 1.2 * steps.max() + 1
    )
    axes.set_xticks(steps, [f"{step:,}" for step in steps])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="step of the fork", ylabel="pairs that end alike", ylim=(-0.04, 1.04))
    legend(figure, axes)
    return figure


def _estimate(row: pd.Series, who: str) -> str:
    return interval([row[who], row[f"{who}_low"], row[f"{who}_high"]], ".0%")


FORKS = Drawing(
    "Siblings by the step of their fork",
    fork_agreement,
    "Each point says how often two siblings end alike, and its bar is its interval. The dashed "
    "line is for two different seeds. Where the points reach 100%, the outcome was already "
    "decided.",
    across_arms=True,
)
