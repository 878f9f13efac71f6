"""Seeded simulations of each test's false positives and each interval's coverage, for 1 to 8 runs.

An interval that the data cannot give, and a test that is not made, claim nothing. So each
simulation also checks that an answer is given wherever there are runs enough.
"""

import numpy as np
import pytest
from scipy import stats as scipy_stats

from repuniv_jax import stats

REPEATS = 300
SIZES = [(1, 6), (2, 2), (2, 8), (3, 5), (4, 7), (8, 8)]
CASES = [(*sizes, False) for sizes in SIZES] + [(n, n, True) for n in (1, 2, 3, 5, 8)]
# 5% and 95%, with room for two and a half standard errors of the simulation.
MOST_FALSE, LEAST_COVERED = 0.082, 0.918


def covers(estimate, truth):
    return not (estimate[1] > truth or estimate[2] < truth)


def answered(found):
    """The share of comparisons that have both a p-value and an interval."""
    return np.mean([np.isfinite([x.p, x.low, x.high]).all() for x in found])


def normals(m, n, paired):
    """Pairs of samples. Paired ones correlate by 0.5."""
    rng = np.random.default_rng([m, n])
    x, y = rng.normal(size=(REPEATS, m)), rng.normal(size=(REPEATS, n))
    return zip(x, 0.5 * x + 0.75**0.5 * y if paired else y, strict=True)


def grok_steps(normal, median, horizon):
    """Skewed, as real ones are."""
    times = median * np.exp(0.5 * normal)
    return np.where(times <= horizon, times, np.nan)


def mean_up_to(horizon, median):
    normal = scipy_stats.norm.ppf(np.linspace(0, 1, 100_001)[1:-1])
    return np.fmin(grok_steps(normal, median, horizon), horizon).mean()


@pytest.mark.parametrize(("m", "n", "paired"), CASES)
def test_means(m, n, paired):
    found = [stats.compare_means(x, y, paired=paired) for x, y in normals(m, n, paired)]
    assert np.mean([x.p < 0.05 for x in found]) < MOST_FALSE
    assert np.mean([covers(x, 0) for x in found]) > LEAST_COVERED
    assert answered(found) == (n > 1)
    assert n < 5 or np.mean([x.p < 0.5 for x in found]) > 0.3


@pytest.mark.parametrize(("m", "n", "paired"), CASES)
@pytest.mark.parametrize(("before", "after"), [(0.5, 0.5), (0.3, 0.8)])
def test_proportions(m, n, paired, before, after):
    cuts, known = scipy_stats.norm.ppf([before, after]), {}

    def compared(x, y):
        pairs = sorted(zip(x, y, strict=True)) if paired else [x.sum(), y.sum()]
        if (key := tuple(pairs)) not in known:
            known[key] = stats.compare_proportions(x, y, paired=paired)
        return known[key]

    found = [compared(x < cuts[0], y < cuts[1]) for x, y in normals(m, n, paired)]
    assert before != after or np.mean([x.p < 0.05 for x in found]) < MOST_FALSE
    assert np.mean([covers(x, after - before) for x in found]) > LEAST_COVERED
    assert answered(found) == 1
    assert min(m, n) < 8 or before == after or np.mean([x.p < 0.05 for x in found]) > 0.1


@pytest.mark.parametrize(("m", "n", "paired"), CASES)
@pytest.mark.parametrize(("horizon", "later"), [(10_000, 1000), (1000, 1000), (1500, 2000)])
def test_times(m, n, paired, horizon, later):
    found = [
        stats.compare_times(
            grok_steps(x, 1000, horizon), grok_steps(y, later, horizon), horizon, paired=paired
        )
        for x, y in normals(m, n, paired)
    ]
    assert later != 1000 or np.mean([x.p < 0.05 for x in found]) < MOST_FALSE
    truth = mean_up_to(horizon, later) - mean_up_to(horizon, 1000)
    assert np.mean([covers(x, truth) for x in found]) > LEAST_COVERED
    assert min(m, n) < 3 or answered(found) > 0.75
    assert min(m, n) < 8 or later == 1000 or np.mean([x.p < 0.05 for x in found]) > 0.3


@pytest.mark.parametrize("n", range(1, 9))
def test_one_arms_intervals(n):
    rng, chances = np.random.default_rng(n), np.array([0.6, 0.2, 0.1, 0.1])
    samples = rng.normal(size=(REPEATS, n))
    ends = rng.choice([1200, 3000], (REPEATS, n))  # as when some runs were trained further
    medians = [
        stats.survival(grok_steps(x, 1000, end), end).median
        for x, end in zip(samples, ends, strict=True)
    ]
    agreements = [stats.agreement(x) for x in rng.choice(4, (REPEATS, n), p=chances)]
    assert np.mean([covers(x, 1000) for x in medians]) > LEAST_COVERED
    assert np.mean([covers(stats.mean_interval(x), 0) for x in samples]) > LEAST_COVERED
    assert np.mean([covers(x, np.sum(chances**2)) for x in agreements]) > LEAST_COVERED
    assert n < 2 or np.isfinite([stats.mean_interval(x) for x in samples]).all()
    assert n < 3 or np.isfinite(agreements).all()
    assert n < 8 or np.mean([x.low > 0 for x in medians]) > 0.9

    # Wilson's coverage swings with the true share, so it is summed exactly and then averaged.
    shares = np.linspace(0.01, 0.99, 99)
    covered = [[covers(stats.wilson(k, n), p) for p in shares[::7]] for k in range(n + 1)]
    weights = scipy_stats.binom.pmf(np.arange(n + 1)[:, None], n, shares[::7])
    assert np.sum(covered * weights, axis=0).mean() > 0.94


def test_the_medians_interval_is_the_exact_one_of_order_statistics():
    times = np.random.default_rng(0).permutation(20) + 1.0
    exact = scipy_stats.quantile_test(times).confidence_interval()
    assert stats.survival(times, 99).median[1:] == (exact.low, exact.high)
    assert stats.survival(times[:5], 99).median[1:] == (0, np.inf)


def test_the_permutation_test_agrees_with_the_log_rank_test_on_large_arms():
    rng = np.random.default_rng(0)
    times = [grok_steps(rng.normal(size=60), median, 1500) for median in (1000, 1150)]
    samples = [
        scipy_stats.CensoredData.right_censored(np.fmin(x, 1500), np.isnan(x)) for x in times
    ]
    expected = scipy_stats.logrank(*samples).pvalue
    assert stats.compare_times(*times, 1500).p == pytest.approx(expected, rel=0.15, abs=0.003)


@pytest.mark.parametrize(("n", "paired"), [(8, False), (8, True), (30, False), (30, True)])
def test_a_detectable_difference_is_found_about_four_times_in_five(n, paired):
    pairs = list(normals(n, n, paired))[:150]
    shift = np.mean([stats.detectable_difference(x, y, paired=paired) for x, y in pairs])
    gap = stats.detectable_difference([True] * n, [True] * n, paired=paired)
    low, high = scipy_stats.norm.ppf([0.5 - gap / 2, 0.5 + gap / 2])
    found = [
        (
            stats.compare_means(x, y + shift, paired=paired).p,
            stats.compare_times(x + 9, y + 9 + shift, 99, paired=paired).p,
            stats.compare_proportions(x < low, y < high, paired=paired).p,
        )
        for x, y in pairs
    ]
    *of_numbers, of_shares = np.mean(np.array(found) < 0.05, axis=0)
    np.testing.assert_allclose(of_numbers, 0.8, atol=0.13)
    assert of_shares > 0.75
    assert stats.detectable_difference([True] * 3, [False] * 3) == np.inf
