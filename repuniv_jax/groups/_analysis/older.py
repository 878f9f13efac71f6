"""What the group study's folders from earlier releases lack."""

import numpy as np
import xarray as xr

from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES


def with_test_similarity(history: xr.Dataset) -> xr.Dataset:
    """The first release did not measure it, so there it is NaN."""
    if "test_similarity" in history:
        return history
    return history.assign(test_similarity=xr.full_like(history.similarity, np.nan))


def has_verdicts(analysis: xr.Dataset) -> bool:
    """`mechanism` and its evidence came with the third release."""
    return "neurons_in_irreps" in analysis


def circuit_measures(analysis: xr.Dataset) -> xr.Dataset:
    """By run, irrep and class of subgroups. Those that a release did not take are NaN."""
    return xr.Dataset({name: analysis.get(f"circuit_{name}", np.nan) for name in CIRCUIT_MEASURES})
