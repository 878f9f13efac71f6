"""Telling a network's architecture from its arrays."""

import re
from typing import Any

from repuniv_jax.groups._exchange.layouts import Arrays


def from_arrays(weights: Arrays) -> dict[str, Any]:
    """The settings that the arrays imply. Whether all of them agree is checked later."""

    def size(name: str, axis: int) -> int:
        shape = weights[name].shape if name in weights else ()
        return max(1, shape[axis]) if axis < len(shape) else 1

    found: dict[str, Any]
    if "logits" in weights:
        model = "logits+neurons" if "neurons" in weights else "logits"
        return {"model": model, "d_hidden": size("neurons", 2)}
    layers = [int(match[1]) for name in weights if (match := re.fullmatch(r"W_in_(\d+)", name))]
    shared = {
        "n_layers": 1 + max(layers, default=0),
        "bias": any(name.startswith("b_") for name in weights),
    }
    if weights.keys() & {"W_E", "W_pos", "W_Q"}:
        widths = {"n_heads": size("W_Q", 0), "d_model": size("W_Q", 1), "d_head": size("W_Q", 2)}
        found = {"model": "transformer", "d_mlp": size("W_in", 1), **widths}
        return found | shared | _norm(weights, "ln1_w")
    found = {"model": "mlp", "d_hidden": size("W_in", 1)}
    if "W_ab" in weights:
        found |= {"embedding": "tied", "d_embed": size("W_ab", 1)}
    elif weights.keys() & {"W_a", "W_b"}:
        found |= {"d_embed": size("W_a", 1)}
    else:
        found |= {"embedding": "one_hot"}
    return found | shared | _norm(weights, "ln_w")


def _norm(weights: Arrays, first_gain: str) -> dict[str, str]:
    of_norms = [name for name in weights if name.startswith("ln")]
    if not of_norms:
        return {}
    if not any("b" in name.split("_") for name in of_norms):
        return {"norm": "rms"}
    return {"norm": "layer" if first_gain in weights else "final"}
