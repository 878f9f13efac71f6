"""Telling a network's architecture from its arrays and its config."""

import re
from typing import Any

import numpy as np

from repuniv_jax.groups._exchange.layouts import BY_ITS_LOGITS, Arrays
from repuniv_jax.groups._model.plain import NORM_EPSILON
from repuniv_jax.study import InputError

_LENS_NORMS = {"LN": "layer", "LNPre": "layer", "RMS": "rms", "RMSPre": "rms"}
_LENS_AS_OURS = {
    "attention_dir": "causal",
    "positional_embedding_type": "standard",
    "use_attn_scale": True,
    "eps": NORM_EPSILON,
    **dict.fromkeys(("attn_scores_soft_cap", "output_logits_soft_cap"), -1),
    **dict.fromkeys(("use_local_attn", "scale_attn_by_inverse_layer_idx"), False),
    **dict.fromkeys(("parallel_attn_mlp", "final_rms"), False),
}


def from_config(arrays: Arrays) -> dict[str, Any]:
    """What a TransformerLens config says that the weights cannot."""
    config = {k.removeprefix("config."): x.item() for k, x in arrays.items() if is_config(k, x)}
    for name, ours in _LENS_AS_OURS.items():
        if config.get(name, ours) != ours:
            raise InputError(
                f"its config has {name}={config[name]}, and our transformer has only {ours}. "
                + BY_ITS_LOGITS
            )
    said = {"activation": config.get("act_fn"), "norm": config.get("normalization_type")}
    return {name: _LENS_NORMS.get(value, value) for name, value in said.items() if value}


def is_config(name: str, array: np.ndarray) -> bool:
    return name.startswith("config.") and array.size == 1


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
