"""Which irreps a network uses, beyond their showing in its logits."""

import numpy as np
import xarray as xr
from jaxtyping import Bool

from repuniv_jax.groups._analysis.definitions import REBUILT, USED_LOSS_RATIO, is_beyond


def can_tell_usage(analysis: xr.Dataset) -> bool:
    return "progress_irrep_excluded_loss" in analysis and "cluster_size" in analysis


def is_used(analysis: xr.Dataset, has_generalised: Bool[np.ndarray, "runs"]) -> xr.DataArray:
    """By run and irrep: whether it has neurons, and removing it multiplies the training loss.

    Removing anything harms a lookup table too. So a run is said to use none if it did not
    generalise, or if its neurons keep to single irreps no more than by chance.
    """
    curves = analysis.progress_irrep_excluded_loss
    is_measured = curves.notnull().any("irrep")
    last = curves.snapshot.where(is_measured, curves.snapshot[0]).max("snapshot")
    without = curves.sel(snapshot=last).drop_vars("snapshot")
    # The neurons are centred, so removing the trivial irrep removes nothing.
    intact = np.maximum(without.sel(irrep="trivial", drop=True), np.finfo(np.float32).tiny)
    matters = (without > USED_LOSS_RATIO * intact) & (analysis.cluster_size > 0)
    if "neurons_in_irreps" in analysis:
        are_pure = is_beyond(analysis.neurons_in_irreps, analysis.null_neurons_in_irreps)
        matters &= are_pure | (analysis.mechanism == REBUILT)
    return matters.transpose("run", "irrep") & has_generalised[:, None]
