"""Times to an event that some runs never reach, such as grokking.

`times` is NaN for such a run, which is then censored at its entry in `ends`.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from repuniv_jax.stats._comparisons import Comparison, compare_means
from repuniv_jax.stats._intervals import CONFIDENCE, Estimate


class Survival(NamedTuple):
    """The Kaplan-Meier curve (`time`, `waiting`, `low`, `high`), and its median.

    A median or a bound that the observation does not reach is infinite.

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


def survival(times: ArrayLike, ends: ArrayLike) -> Survival:
    """Intervals are log-log Greenwood; the median's is Brookmeyer and Crowley's.

    Args:
        times: When each run reached the event, NaN for never.
        ends: When each run ended.

    Returns:
        The curve and its median.

    Example:
        >>> survival([100, 300, np.nan], [500] * 3).median.value
        300.0
    """
    sample = _censored(times, ends)
    waiting = stats.ecdf(sample).sf
    with warnings.catch_warnings():  # the interval is undefined where the curve is 0 or 1
        warnings.simplefilter("ignore", RuntimeWarning)
        low, high = waiting.confidence_interval(CONFIDENCE, method="log-log")
    # There, the exact binomial bound for none or all of the runs stands in.
    edge, share = ((1 - CONFIDENCE) / 2) ** (1 / len(sample)), waiting.probabilities
    curve = pd.DataFrame(
        {
            "time": waiting.quantiles,
            "waiting": share,
            "low": np.select([share == 1, share == 0], [edge, 0], low.probabilities),
            "high": np.select([share == 1, share == 0], [1, 1 - edge], high.probabilities),
        }
    )

    def reaches_half(column: str) -> float:
        return float(np.min(curve.time[curve[column] <= 0.5 + 1e-9].to_numpy(), initial=np.inf))

    median = Estimate(*map(reaches_half, ("waiting", "low", "high")))
    return Survival(curve, median, len(sample) - sample.num_censored(), sample.num_censored())


def compare_times(
    first: ArrayLike, second: ArrayLike, horizon: float, *, paired: bool = False
) -> Comparison:
    """The difference in mean time up to `horizon`, until which every run was observed.

    Unpaired groups are tested by log-rank, and paired ones by a paired t-test on those times.

    Args:
        first: The first group's times, NaN for never.
        second: The second group's.
        horizon: The time at which observation ends.
        paired: Whether the two groups' runs correspond one to one.

    Returns:
        The second mean minus the first.
    """
    both = [np.asarray(times, dtype=float) for times in (first, second)]
    effect = compare_means(*(np.fmin(times, horizon) for times in both), paired=paired)
    if paired or effect.test == "none":
        return effect
    samples = [_censored(np.where(times <= horizon, times, np.nan), horizon) for times in both]
    return effect._replace(p=float(stats.logrank(*samples).pvalue), test="log-rank")


def _censored(times: ArrayLike, ends: ArrayLike) -> stats.CensoredData:
    never = np.isnan(np.asarray(times, dtype=float))
    return stats.CensoredData.right_censored(np.where(never, ends, times).astype(float), never)
