"""Times to an event that some runs never reach, such as grokking.

`times` is NaN for such a run, which is then censored at its entry in `ends`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import special

from repuniv_jax._core.errors import InputError
from repuniv_jax.stats._comparisons import Comparison, compare_means
from repuniv_jax.stats._intervals import CONFIDENCE, Estimate, student
from repuniv_jax.stats._permutations import regrouping_p, sign_flipping_p

_TAIL = (1 - CONFIDENCE) / 2
_ARRIVALS_THAT_SHOW_A_SPREAD = 10


class Survival(NamedTuple):
    """The Kaplan-Meier curve (`time`, `waiting`, `low`, `high`), and its median.

    A median or a bound that the observation does not reach is infinite. Five runs or fewer cannot
    bound a median at all, so its interval is from 0 to infinity.

    Attributes:
        curve: A row for each time at which a run reached the event or ended.
        median: The median time.
        events: How many runs reached the event.
        censored: How many did not.
    """

    curve: pd.DataFrame
    median: Estimate
    events: int
    censored: int


class _LifeTable(NamedTuple):
    times: Float[np.ndarray, "times"]
    events: Float[np.ndarray, "times"]
    at_risk: Float[np.ndarray, "times"]


def survival(times: ArrayLike, ends: ArrayLike) -> Survival:
    """Kaplan and Meier's estimate, with Fay, Brittain and Proschan's beta product intervals.

    Those hold for any number of runs. If all runs end together, they are the exact binomial ones.
    `times` says when each run reached the event, with NaN for never, and `ends` when each ended.

    Example:
        >>> survival([100, 300, np.nan], [500] * 3).median.value
        300.0
    """
    never = ~np.isfinite(np.asarray(times, dtype=float))
    if (np.where(never, 0, times) > np.asarray(ends)).any():
        raise InputError("A run reached the event after it ended. Give times first, and then ends.")
    moments, events, at_risk = _life_table(np.where(never, ends, times).astype(float), ~never)
    # The chance of still waiting is at most a product of beta variables, one for each time.
    left = at_risk - events
    mean = np.cumprod((left + 1) / (at_risk + 1))
    square = mean * np.cumprod((left + 2) / (at_risk + 2))
    # It is at least that product times one more, as if the next run were about to arrive.
    low = _beta_quantile(_TAIL, mean * left / (left + 1), square * left / (left + 2))
    waiting, high = np.cumprod(left / at_risk), _beta_quantile(1 - _TAIL, mean, square)

    def reaches_half(shares: np.ndarray) -> float:
        return float(np.min(moments[shares <= 0.5 + 1e-9], initial=np.inf))

    earliest = reaches_half(low) if 0.5 ** len(never) < _TAIL else 0.0
    median = Estimate(reaches_half(waiting), earliest, reaches_half(high))
    curve = pd.DataFrame({"time": moments, "waiting": waiting, "low": low, "high": high})
    return Survival(curve, median, int(np.sum(~never)), int(np.sum(never)))


def compare_times(
    first: ArrayLike, second: ArrayLike, horizon: float, *, paired: bool = False
) -> Comparison:
    """The difference in mean time up to `horizon`, until which every run was observed.

    A run that had not arrived by then counts as `horizon`. So if only one group has such runs, the
    difference is a bound on the true one, and if both have, it is not even that.

    Unpaired groups get a permutation test of the log-rank statistic. Paired ones get a t-test if
    every run arrived, and else a permutation test that swaps within pairs. The result is the second
    mean minus the first. A time of NaN means never.

    Example:
        >>> round(compare_times([1, 2, 3, 4, 5, 6], [np.nan], 10).p, 2)
        0.14
    """
    x, y = (np.fmin(np.asarray(times, dtype=float), horizon) for times in (first, second))
    arrived = np.concatenate([first, second]).astype(float) <= horizon
    effect = compare_means(x, y, paired=paired)
    if len(x) + len(y) <= 2 or np.ptp([*x, *y]) == 0 or (paired and arrived.all()):
        return effect
    fewest_arrivals = min(arrived[: len(x)].sum(), arrived[len(x) :].sum())
    if not arrived.all() and fewest_arrivals < _ARRIVALS_THAT_SHOW_A_SPREAD:
        effect = Comparison(*_censored_difference(x, y, horizon, paired), np.nan, "")
    if paired:
        return effect._replace(p=sign_flipping_p(y - x), test="paired permutation")
    scores = _log_rank_scores(np.concatenate([x, y]), arrived)
    return effect._replace(p=regrouping_p(scores, len(x)), test="permutation log-rank")


def _life_table(ends: Float[np.ndarray, "runs"], arrived: Bool[np.ndarray, "runs"]) -> _LifeTable:
    times, places, ended = np.unique(ends, return_inverse=True, return_counts=True)
    return _LifeTable(
        times, np.bincount(places, arrived), np.cumsum(ended[::-1], dtype=float)[::-1]
    )


def _beta_quantile(share: float, mean: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Of the beta distribution with this mean and mean square, which may be a single point."""
    varies = (mean > 0) & (mean < 1)
    weight = (mean - square)[varies] / (square - mean**2)[varies]
    quantiles = mean.copy()
    quantiles[varies] = special.betaincinv(
        weight * mean[varies], weight * (1 - mean[varies]), share
    )
    return quantiles


def _log_rank_scores(ends: np.ndarray, arrived: np.ndarray) -> Float[np.ndarray, "runs"]:
    """Each run's events, less those expected of it. A group's sum is the log-rank statistic."""
    table = _life_table(ends, arrived)
    return arrived - np.cumsum(table.events / table.at_risk)[np.searchsorted(table.times, ends)]


def _censored_difference(x: np.ndarray, y: np.ndarray, horizon: float, paired: bool) -> Estimate:
    """Runs that all stop at the horizon show no spread, so the extremes count as two more runs."""
    earliest = min(x.min(), y.min())
    if paired:
        reach = horizon - earliest
        variance = np.var([*(y - x), -reach, reach], ddof=1) / len(x)
    else:
        variance = sum(np.var([*each, earliest, horizon], ddof=1) / len(each) for each in (x, y))
    freedom = len(x) - 1 if paired else len(x) + len(y) - 2
    estimate = student(y.mean() - x.mean(), np.sqrt(variance), freedom)
    return Estimate(*np.clip(estimate, -horizon, horizon).tolist())
