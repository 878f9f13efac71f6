"""Two groups of runs compared: an effect with its interval, and a test."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from repuniv_jax._core.errors import InputError
from repuniv_jax.stats._checks import as_yes_or_no, check_as_many
from repuniv_jax.stats._intervals import Estimate, finite, proportion, student, wilson

_FEWEST_FOR_WELCHS_FREEDOM = 4
_FEWEST_FOR_PLAIN_SCORES = 10
_ROUNDING = 1e-14  # a spread below this share of the values is that of constant ones


class Comparison(NamedTuple):
    """The second group minus the first, with a 95% interval and a two-sided p-value.

    Attributes:
        difference: The effect.
        low: Its lower bound.
        high: Its upper bound.
        p: The p-value; NaN if there is nothing to test.
        test: The test's name.
    """

    difference: float
    low: float
    high: float
    p: float
    test: str


def compare_proportions(first: ArrayLike, second: ArrayLike, *, paired: bool = False) -> Comparison:
    """The second share minus the first, with the score interval of Newcombe (1998).

    The values are yes or no. If they are `paired`, the two groups' runs correspond one to one, and
    the test is McNemar's exact one. Otherwise it is Fisher's.
    """
    x, y = as_yes_or_no(first), as_yes_or_no(second)
    before, after = _share(x), _share(y)
    if paired:
        check_as_many("pair", x, y)
        gained, lost = int(np.sum(y & ~x)), int(np.sum(x & ~y))
        p, test = sign_test(gained, lost), "exact McNemar"
        correlation = _corrected_phi(x, y)
    else:
        p = scipy.stats.fisher_exact([[x.sum(), (~x).sum()], [y.sum(), (~y).sum()]]).pvalue
        test, correlation = "Fisher", 0.0

    def reach(one: float, other: float) -> float:
        return float(np.sqrt(max(0, one**2 + other**2 - 2 * correlation * one * other)))

    difference = after.value - before.value
    low = difference - reach(after.value - after.low, before.high - before.value)
    high = difference + reach(after.high - after.value, before.value - before.low)
    return Comparison(difference, low, high, float(p), test)


def compare_means(first: ArrayLike, second: ArrayLike, *, paired: bool = False) -> Comparison:
    """The second mean minus the first, by a t-test on the finite values.

    If they are `paired`, the two groups' runs correspond one to one. Otherwise the test is Welch's,
    and a lone run borrows the other group's variance.

    Example:
        >>> compare_means([1, 2, 3], [2, 4, 6], paired=True).difference
        2.0
    """
    difference, error, freedom, test = difference_of_means(first, second, paired)
    if not error > 0:  # identical values say nothing about the spread
        return Comparison(difference, np.nan, np.nan, np.nan, "none")
    p = 2 * special.stdtr(freedom, -abs(difference) / error)
    return Comparison(*student(difference, error, freedom), float(p), test)


def difference_of_means(
    first: ArrayLike, second: ArrayLike, paired: bool
) -> tuple[float, float, float, str]:
    """With its standard error, that error's degrees of freedom, and the name of the test."""
    difference, error, freedom, test = _with_raw_error(first, second, paired)
    size = max(np.abs(finite(values)).max(initial=0) for values in (first, second))
    return difference, 0.0 if error <= _ROUNDING * size else error, freedom, test


def _with_raw_error(
    first: ArrayLike, second: ArrayLike, paired: bool
) -> tuple[float, float, float, str]:
    if paired:
        check_as_many("pair", first, second)
        changes = finite(np.asarray(second, dtype=float) - np.asarray(first, dtype=float))
        if len(changes) < 2:
            return float(changes[0]) if len(changes) else np.nan, np.nan, 0, "none"
        error = changes.std(ddof=1) / np.sqrt(len(changes))
        return float(changes.mean()), error, len(changes) - 1, "paired t"
    x, y = finite(first), finite(second)
    difference = float(y.mean() - x.mean()) if len(x) and len(y) else np.nan
    if min(len(x), len(y)) == 0 or max(len(x), len(y)) == 1:
        return difference, np.nan, 0, "none"
    if min(len(x), len(y)) == 1:
        many = max(x, y, key=len)
        return difference, many.std(ddof=1) * np.sqrt(1 + 1 / len(many)), len(many) - 1, "pooled t"
    parts = np.array([x.var(ddof=1) / len(x), y.var(ddof=1) / len(y)])
    freedom = parts.sum() ** 2 / np.sum(parts**2 / [len(x) - 1, len(y) - 1]) if parts.any() else 1
    fewer, more = sorted([len(x), len(y)])
    if fewer < _FEWEST_FOR_WELCHS_FREEDOM and more >= 2 * fewer:
        freedom = fewer - 1  # Welch's estimate would give too many false positives
    return difference, np.sqrt(parts.sum()), freedom, "Welch t"


def holm(p_values: ArrayLike) -> Float[np.ndarray, "tests"]:
    """Holm's adjusted p-values, which bound the chance of any false positive. NaNs stay.

    Of m values, the k-th smallest is multiplied by m - k + 1, and then raised to the one before.

    Example:
        >>> holm([0.01, 0.04]).tolist()
        [0.02, 0.04]
    """
    p = np.array(p_values, dtype=float)
    if p.ndim != 1 or ((p < 0) | (p > 1 + 1e-9)).any():
        raise InputError("holm takes one list of p-values, each from 0 to 1.")
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return p


def sign_test(one_way: int, other_way: int) -> float:
    return min(
        1.0, 2 * float(scipy.stats.binom.cdf(min(one_way, other_way), one_way + other_way, 0.5))
    )


def _share(outcomes: np.ndarray) -> Estimate:
    """Without a continuity correction, a difference between few runs is covered too seldom."""
    if not 0 < len(outcomes) < _FEWEST_FOR_PLAIN_SCORES:
        return wilson(outcomes.sum(), len(outcomes))
    return proportion(int(outcomes.sum()), len(outcomes), "wilsoncc")


def _corrected_phi(x: np.ndarray, y: np.ndarray) -> float:
    """The correlation of paired outcomes, with Newcombe's (1998) continuity correction."""
    n, spread = len(x), x.std() * y.std()
    covariance = np.mean(x & y) - x.mean() * y.mean()
    corrected = max(0, covariance - 1 / (2 * n)) if covariance > 0 else covariance
    return float(corrected / spread) if spread else 0.0
