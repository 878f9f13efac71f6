"""What a comparison that found nothing could have found."""

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import special

from repuniv_jax.stats._comparisons import difference_of_means
from repuniv_jax.stats._permutations import smallest_p

POWER = 0.8


def detectable_difference(
    first: ArrayLike,
    second: ArrayLike,
    *,
    paired: bool = False,
    level: float = 0.05,
    horizon: float | None = None,
) -> float:
    """About the smallest true difference that a comparison would find four times in five.

    Booleans are taken as for `compare_proportions`, at the shares that are hardest to tell apart.
    Numbers are taken as for `compare_means`, at the spread that they show. With a `horizon` they
    are times, as for `compare_times`. Finding it means a p-value below `level`.

    The result is infinite if the groups are too small to show any difference, and NaN if they have
    no spread to judge by.

    Example:
        >>> round(detectable_difference([True] * 50, [True] * 50), 2)
        0.3
    """
    x, y = np.asarray(first), np.asarray(second)
    is_exact_test = x.dtype == bool or (horizon is not None and not paired)
    if horizon is not None:
        is_exact_test |= not np.all(np.concatenate([x, y]) <= horizon)
        x, y = np.fmin(x, horizon), np.fmin(y, horizon)
    if is_exact_test and smallest_p(len(x), len(y), paired) >= level:
        return np.inf
    if x.dtype == bool:
        # The normal approximation with Yates's correction, which a paired test needs twice over.
        inverse_sizes = 1 / len(x) + 1 / len(y)
        errors = scipy.stats.norm.isf(level / 2) + scipy.stats.norm.ppf(POWER)
        correction = inverse_sizes if paired else inverse_sizes / 2
        return float(min(1.0, errors * np.sqrt(inverse_sizes) / 2 + correction))
    _, error, freedom, _ = difference_of_means(x, y, paired)
    if not error > 0:
        return np.nan
    critical = scipy.stats.t.isf(level / 2, freedom)
    return float(error * special.nctdtrinc(freedom, 1 - POWER, critical))
