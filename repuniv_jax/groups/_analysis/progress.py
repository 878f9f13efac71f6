"""What a run's progress measures say: its three phases, and which irreps it uses."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float

from repuniv_jax.groups._analysis.definitions import REBUILT, USED_LOSS_RATIO, is_beyond
from repuniv_jax.groups._analysis.older import has_verdicts

Curve = Float[np.ndarray, "steps"]

_SETTLED = 0.02
_LEAST_FALL = 0.1


class Phases(NamedTuple):
    """The step at which each phase ends, or NaN if it does not.

    Attributes:
        memorisation_end: The weight norm's peak.
        circuit_formation_end: Where the circuit overtakes the rest.
        cleanup_end: Where the norm has settled.
    """

    memorisation_end: float
    circuit_formation_end: float
    cleanup_end: float


_NO_PHASES = Phases(np.nan, np.nan, np.nan)


def phases(
    steps: Curve,
    weight_norm_sq: Curve,
    snapshot_steps: Curve,
    restricted: Curve,
    excluded: Curve,
    fit_step: float = 0,
    grok_step: float | None = None,
) -> Phases:
    """Split a run into memorisation, circuit formation and cleanup.

    - Circuit formation ends where the excluded loss rises above the restricted loss for good: the
      circuit alone now beats all the rest. Between snapshots, their log ratio is interpolated.
    - Memorisation ends at the peak of the weight norm between fitting the training set and that.
    - Cleanup ends, at or after grokking, when the squared norm has made 98% of its fall from that
      peak to its lowest later value.

    A run has phases only if its circuit takes the lead after it has memorised and before it groks,
    and its squared norm then falls by a tenth or more.

    Args:
        steps: The steps at which the run was measured.
        weight_norm_sq: Its squared weight norm at those steps.
        snapshot_steps: The steps of its snapshots.
        restricted: Its restricted loss at each snapshot.
        excluded: Its excluded loss at each snapshot.
        fit_step: The first step at which it fitted the training set.
        grok_step: The step at which it grokked, NaN for never, or None if that is not known.
    """
    tiny = np.finfo(np.float32).tiny
    lead = np.log(np.maximum(excluded, tiny)) - np.log(np.maximum(restricted, tiny))
    behind = np.flatnonzero(lead <= 0)
    if not behind.any() or not lead[-1] > 0 or np.isnan(grok_step or 0):
        return _NO_PHASES
    around = slice(behind[-1], behind[-1] + 2)
    formed = round(np.interp(0, lead[around], snapshot_steps[around]))
    grokked = formed if grok_step is None else grok_step

    is_between = (steps >= fit_step) & (steps < formed)
    if formed > grokked or not is_between.any():
        return _NO_PHASES
    peak = np.argmax(np.where(is_between, weight_norm_sq, -np.inf))
    later = steps >= grokked
    lowest = weight_norm_sq[later].min()
    if not lowest < (1 - _LEAST_FALL) * weight_norm_sq[peak]:
        return _NO_PHASES
    settled = later & (weight_norm_sq <= lowest + _SETTLED * (weight_norm_sq[peak] - lowest))
    return Phases(float(steps[peak]), float(formed), float(steps[settled][0]))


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
    if has_verdicts(analysis):
        are_pure = is_beyond(analysis.neurons_in_irreps, analysis.null_neurons_in_irreps)
        matters &= are_pure | (analysis.mechanism == REBUILT)
    return matters.transpose("run", "irrep") & has_generalised[:, None]
