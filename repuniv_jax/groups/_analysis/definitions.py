"""The study's thresholds and ablations, for code that must load without jax."""

from typing import Any

import numpy as np

KEY_THRESHOLD = 0.005
"""An irrep is key if its final logit similarity is above this."""
LEARNED_THRESHOLD = 0.05
"""An irrep is learned once its similarity on the test pairs is above this for good."""
USED_LOSS_RATIO = 1.5
"""An irrep is used if removing it multiplies the training loss by more than this."""
GROK_ACCURACY = 0.99

REBUILT, IRREPS, UNEXPLAINED = MECHANISMS = "rebuilt", "irreps", "unexplained"
LEAST_REBUILT_R2 = 0.9

ABLATIONS = {
    "baseline": "nothing changed",
    "logits_only": "logits: keep only the irreps",
    "logits_removed": "logits: remove the irreps",
    "hidden_ab_only": "neurons: keep only the part about ab",
    "hidden_ab_removed": "neurons: remove the part about ab",
    "hidden_a_removed": "neurons: remove the part about a",
    "hidden_b_removed": "neurons: remove the part about b",
    "exact_matrices": "neurons: replace with exact matrices",
    "unembed_only": "unembedding: keep only the irreps",
    "unembed_residual": "unembedding: remove the irreps",
}

PREDICTORS = ("size", "drive")
CIRCUIT_MEASURES = (
    "neurons",
    "variance_share",
    "orbit_size",
    "grid_fill",
    "rank_one",
    "alignment",
    "logit_share",
    "orbit_distance",
    "null_orbit_distance",
)
_LEAST_NEURONS = 2
_LEAST_VARIANCE_SHARE = 0.01
_LEAST_LOGIT_SHARE = 0.03
_LEAST_FIT = 0.9
_LEAST_GRID_FILL = 0.1
_MOST_OF_NULL_DISTANCE = 1 / 3


def is_beyond(share: Any, null: Any) -> Any:
    """Whether a share has gone over half of the way from its null to 1, if there is a way to go."""
    return (share > (null + 1) / 2) & (null < 0.999)


def is_on_orbit(distance: Any, null_distance: Any) -> Any:
    return np.logical_not(distance > _MOST_OF_NULL_DISTANCE * null_distance)


def is_circuit(rows: Any) -> Any:
    """For a table of `CIRCUIT_MEASURES`, whether each row's neurons matter and fit a rho-set.

    The last three measures do not count against a row in which they are NaN.
    """
    matters = (rows.neurons >= _LEAST_NEURONS) & (rows.variance_share >= _LEAST_VARIANCE_SHARE)
    matters &= ~(rows.logit_share < _LEAST_LOGIT_SHARE)
    fits = (rows.rank_one >= _LEAST_FIT) & (rows.alignment >= _LEAST_FIT)
    fits &= is_on_orbit(rows.orbit_distance, rows.null_orbit_distance)
    return (matters & fits & (rows.grid_fill >= _LEAST_GRID_FILL)).astype(bool)
