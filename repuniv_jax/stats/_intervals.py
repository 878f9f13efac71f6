"""Estimates with 95% intervals."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import special

from repuniv_jax._core.errors import InputError

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A value with its 95% interval. What the data cannot give is NaN.

    Attributes:
        value: The estimate.
        low: Its lower bound.
        high: Its upper bound.
    """

    value: float
    low: float
    high: float


def wilson(successes: int, trials: int, independent: int | None = None) -> Estimate:
    """A proportion k / n, with the 95% interval of Wilson (1927).

    The bounds are the p that solve `(k/n - p)^2 = z^2 p (1 - p) / n`. Where trials share their
    causes, give the number of them that are `independent`, which then stands for the last n.

    Example:
        >>> round(wilson(18, 50).low, 2)
        0.24
    """
    if successes % 1 or not 0 <= successes <= trials:
        raise InputError(f"wilson takes a count of successes from 0 to {trials}, not {successes}.")
    if trials == 0:
        return Estimate(np.nan, np.nan, np.nan)
    if independent in (None, trials):
        return proportion(int(successes), int(trials), "wilson")
    share, weight = successes / trials, special.ndtri((1 + CONFIDENCE) / 2) ** 2 / independent
    middle, reach = share + weight / 2, np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = np.clip([(middle - reach) / (1 + weight), (middle + reach) / (1 + weight)], 0, 1)
    return Estimate(share, min(float(low), share), max(float(high), share))


@functools.cache
def proportion(successes: int, trials: int, method: str) -> Estimate:
    low, high = scipy.stats.binomtest(successes, trials).proportion_ci(CONFIDENCE, method)
    return Estimate(successes / trials, float(low), float(high))


def mean_interval(values: ArrayLike, least: float = -np.inf, most: float = np.inf) -> Estimate:
    """The mean of the finite values, with Student's 95% interval, `mean ± t s / sqrt(n)`.

    The interval stops at `least` and `most`, the values that are possible.

    Example:
        >>> mean_interval([0.9, 1.0], most=1).high
        1.0
    """
    x = finite(values)
    if len(x) < 2:
        return Estimate(float(x[0]) if len(x) else np.nan, np.nan, np.nan)
    mean, low, high = student(x.mean(), x.std(ddof=1) / np.sqrt(len(x)), len(x) - 1)
    return Estimate(mean, float(max(low, least)), float(min(high, most)))


def agreement(outcomes: Iterable[Hashable]) -> Estimate:
    """The chance that two independent runs have the same outcome.

    The estimate is the share of agreeing pairs. Pairs share runs, so the interval comes from
    the jackknife over runs, on the logit scale.

    Example:
        >>> round(agreement("aab").value, 2)
        0.33
    """
    listed = [outcome for outcome in outcomes if outcome == outcome]  # NaN is no outcome
    counts, n = Counter(listed), len(listed)
    partners = np.array([counts[outcome] - 1 for outcome in listed])
    if n < 2:
        return Estimate(np.nan, np.nan, np.nan)
    share = float(partners.sum() / (n * (n - 1)))
    if partners.min() == partners.max():  # no spread to see: fall back on disjoint pairs
        disjoint = wilson(round(share * (n // 2)), n // 2)
        return Estimate(share, min(share, disjoint.low), max(share, disjoint.high))
    without_one = (partners.sum() - 2 * partners) / ((n - 1) * (n - 2))
    error = np.sqrt((n - 1) * without_one.var()) / (share * (1 - share))
    _, low, high = student(special.logit(share), error, n - 1)
    return Estimate(share, float(special.expit(low)), float(special.expit(high)))


def student(value: float, error: float, freedom: float) -> Estimate:
    reach = special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    return Estimate(float(value), float(value - reach), float(value + reach))


def finite(values: ArrayLike) -> np.ndarray:
    x = np.asarray(values, dtype=float)
    if x.squeeze().ndim > 1:
        raise InputError(f"Give one value for each run, not an array of shape {x.shape}.")
    x = x.ravel()
    return x[np.isfinite(x)]
