"""The value of a setting at which half of the runs succeed."""

import numpy as np
import scipy
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import special

from repuniv_jax.stats._checks import as_yes_or_no, check_as_many
from repuniv_jax.stats._intervals import CONFIDENCE, Estimate, student

_PLACES = np.linspace(-0.25, 1.25, 601)  # 0 is the lowest level, and 1 the highest
_SLOPES = np.outer([-1, 1], np.geomspace(0.3, 3000, 120)).ravel()
_UNKNOWN = Estimate(np.nan, np.nan, np.nan)
_LEVEL_OF_MISFIT = 0.01
_LEAST_RATIO_FOR_LOG = 10


def threshold(values: ArrayLike, succeeded: ArrayLike, seeds: ArrayLike) -> Estimate:
    """Where a logistic curve through the runs' outcomes crosses one half, with a 95% interval.

    Each argument has an entry for each run. The curve may rise or fall, and is fitted on a log
    scale if the values span a factor of ten. The interval is the profile likelihood's, which works
    even if no level has mixed outcomes. A seed's runs tend to succeed together, so it is widened
    to the jackknife's over seeds where that is wider. A bound beyond the values is infinite.

    It is NaN if the curve does not cross one half within the values, or does not fit the runs.

    Example:
        >>> found = threshold([1, 2, 3, 4] * 4, [False, False, True, True] * 4, np.arange(16) // 4)
        >>> round(found.value, 1)
        2.5
    """
    check_as_many("run", values, succeeded, seeds)
    x, is_success, seeds = np.asarray(values, float), as_yes_or_no(succeeded), np.asarray(seeds)
    is_log = x.min() > 0 and x.max() >= _LEAST_RATIO_FOR_LOG * x.min()
    scaled = np.log(x) if is_log else x
    if is_success.all() or not is_success.any() or not np.ptp(scaled):
        return _UNKNOWN
    levels, level_of_run = np.unique((scaled - scaled.min()) / np.ptp(scaled), return_inverse=True)
    log_odds = _SLOPES[:, None, None] * (levels - _PLACES[:, None])
    log_chances = special.log_expit(np.concatenate([log_odds, -log_odds], axis=-1))

    def counts(chosen: Bool[np.ndarray, "runs"]) -> Float[np.ndarray, "2 levels"]:
        kinds = chosen & is_success, chosen & ~is_success
        return np.array([np.bincount(level_of_run, kind, len(levels)) for kind in kinds])

    def profile(chosen: Bool[np.ndarray, "runs"]) -> Float[np.ndarray, "places"]:
        return (log_chances @ counts(chosen).ravel()).max(axis=0)

    everyone = np.ones(len(x), bool)
    likelihood = profile(everyone)
    best = _peak(likelihood)
    if not 0 <= best <= 1 or _is_a_misfit(counts(everyone), likelihood.max()):
        return _UNKNOWN
    bounds = list(_PLACES[likelihood >= likelihood.max() - scipy.stats.chi2.ppf(CONFIDENCE, 1) / 2])
    if len(without_one := [_peak(profile(seeds != seed)) for seed in np.unique(seeds)]) > 2:
        freedom = len(without_one) - 1
        bounds += student(best, np.sqrt(freedom * np.var(without_one)), freedom)
    places = np.array([best, min(bounds), max(bounds)])
    found = scaled.min() + places * np.ptp(scaled)
    found = np.select(
        [places < 0, places > 1], [-np.inf, np.inf], np.exp(found) if is_log else found
    )
    return Estimate(*found.tolist())


def _peak(likelihood: Float[np.ndarray, "places"]) -> float:
    """Where failures and successes do not overlap it is flat on top, and this is the middle."""
    return float(_PLACES[likelihood >= likelihood.max() - 1e-6].mean())


def _is_a_misfit(counts: Float[np.ndarray, "2 levels"], likelihood: float) -> bool:
    """Such as a rate that fails both when it is too low and when it is too high."""
    deviance = 2 * (special.xlogy(counts, counts / counts.sum(axis=0)).sum() - likelihood)
    return bool(scipy.stats.chi2.sf(deviance, max(1, counts.shape[1] - 2)) < _LEVEL_OF_MISFIT)
