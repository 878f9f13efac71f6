"""The paper's thresholds and ablations, for code that must load without jax."""

from typing import Any

KEY_THRESHOLD = 0.005
"""An irrep is key if its final logit similarity is above this."""
LEARNED_THRESHOLD = 0.05
"""An irrep is learned at the first step at which its similarity is above this."""
USED_LOSS_RATIO = 1.5
"""An irrep is used if removing it multiplies the training loss by more than this."""
GROK_ACCURACY = 0.99

ABLATIONS = {
    "baseline": "nothing changed",
    "logits_only": "only the logits' character directions",
    "logits_removed": "without the logits' character directions",
    "hidden_ab_only": "only the neurons' rho(ab) directions",
    "hidden_ab_removed": "without the neurons' rho(ab) directions",
    "hidden_a_removed": "without the neurons' rho(a) directions",
    "hidden_b_removed": "without the neurons' rho(b) directions",
    "exact_matrices": "neurons replaced by exact matrix elements",
    "unembed_only": "only the unembedding's key part",
    "unembed_residual": "only the unembedding's residual",
}

PREDICTORS = ("size", "drive")
CIRCUIT_MEASURES = ("neurons", "variance_share", "orbit_size", "grid_fill", "rank_one", "alignment")
_LEAST_NEURONS, _LEAST_VARIANCE_SHARE, _LEAST_FIT = 2, 0.01, 0.9
_LEAST_GRID_FILL = 0.1  # in few dimensions, some neurons lie near an orbit by chance


def is_circuit(rows: Any) -> Any:
    """For a table of `CIRCUIT_MEASURES`, whether each row's neurons matter and fit a rho-set."""
    matters = (rows.neurons >= _LEAST_NEURONS) & (rows.variance_share >= _LEAST_VARIANCE_SHARE)
    fits = (rows.rank_one >= _LEAST_FIT) & (rows.alignment >= _LEAST_FIT)
    return (matters & fits & (rows.grid_fill >= _LEAST_GRID_FILL)).astype(bool)
