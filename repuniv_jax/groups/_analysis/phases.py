"""The three phases of a run, read from its progress measures."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Curve = Float[np.ndarray, "steps"]

_SETTLED, _LEAST_FALL = 0.02, 0.1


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
