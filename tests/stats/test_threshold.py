"""The value at which half of the runs succeed."""

import numpy as np
import pytest
from scipy import optimize, special

from repuniv_jax import stats

LEVELS, SEEDS = np.meshgrid(np.linspace(0.3, 0.8, 6), np.arange(8))


def threshold(succeeded, levels=LEVELS):
    return stats.threshold(levels.ravel(), succeeded.ravel(), SEEDS.ravel())


def test_it_is_a_logistic_fit_whichever_way_it_goes():
    succeeded = np.random.default_rng(0).logistic(0.52, 0.05, LEVELS.shape) < LEVELS
    signs = np.where(succeeded, 1, -1)
    fit = optimize.minimize(
        lambda w: -special.log_expit(signs * (w[0] + w[1] * LEVELS)).sum(), [0, 0]
    )
    assert threshold(succeeded).value == pytest.approx(-fit.x[0] / fit.x[1], abs=0.002)
    assert threshold(~succeeded) == pytest.approx(threshold(succeeded))


@pytest.mark.parametrize("draws", [LEVELS.shape, (8, 1)], ids=["by run", "by seed"])
def test_its_interval_covers(draws):
    random = np.random.default_rng(1)
    found = np.array([threshold(random.logistic(0.52, 0.07, draws) < LEVELS) for _ in range(60)])
    assert np.mean((found[:, 1] <= 0.52) & (found[:, 2] >= 0.52)) >= 0.9
    assert np.nanmedian(found[:, 2] - found[:, 1]) < 0.25


def test_a_clean_step_lies_between_its_levels_on_the_right_scale():
    assert threshold(LEVELS > 0.55) == pytest.approx((0.55, 0.5, 0.6), abs=0.002)
    assert threshold(LEVELS > 0.55, 10 ** (10 * LEVELS)).value == pytest.approx(10**5.5, rel=0.02)


@pytest.mark.parametrize("succeeded", [LEVELS > 0, LEVELS > 1, abs(LEVELS - 0.6) < 0.15])
def test_without_one_crossing_there_is_no_threshold(succeeded):
    assert np.isnan(threshold(succeeded)).all()
