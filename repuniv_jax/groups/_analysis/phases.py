"""The three phases of a run, read from its progress measures."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Curve = Float[np.ndarray, "steps"]

_SETTLED = 0.02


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


def phases(
    steps: Curve, weight_norm_sq: Curve, snapshot_steps: Curve, restricted: Curve, excluded: Curve
) -> Phases:
    """Split a run into memorisation, circuit formation and cleanup.

    - Circuit formation ends where the excluded loss rises above the restricted loss for good:
      the circuit alone now beats all the rest. Between snapshots, their log ratio is
      interpolated.
    - Memorisation ends at the peak of the weight norm before that.
    - Cleanup ends when the squared norm has made 98% of its fall from that peak to its lowest
      later value.

    A run whose circuit leads from the start never memorises, and has no phases.

    Args:
        steps: The steps at which the run was measured.
        weight_norm_sq: Its squared weight norm at those steps.
        snapshot_steps: The steps of its snapshots.
        restricted: Its restricted loss at each snapshot.
        excluded: Its excluded loss at each snapshot.

    Returns:
        The step at which each ends.
    """
    tiny = np.finfo(np.float32).tiny
    lead = np.log(np.maximum(excluded, tiny)) - np.log(np.maximum(restricted, tiny))
    behind = np.flatnonzero(lead <= 0)
    if not behind.any() or not lead[-1] > 0:
        return Phases(np.nan, np.nan, np.nan)
    around = slice(behind[-1], behind[-1] + 2)
    crossing = round(np.interp(0, lead[around], snapshot_steps[around]))

    peak = np.argmax(np.where(steps <= crossing, weight_norm_sq, -np.inf))
    later = steps >= crossing
    lowest = weight_norm_sq[later].min()
    settled = later & (weight_norm_sq <= lowest + _SETTLED * abs(weight_norm_sq[peak] - lowest))
    return Phases(float(steps[peak]), float(crossing), float(steps[settled][0]))
