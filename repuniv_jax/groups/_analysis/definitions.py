"""The paper's thresholds and ablations, for code that must load without jax."""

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
