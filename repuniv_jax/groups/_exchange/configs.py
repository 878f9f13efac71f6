"""What a checkpoint's config says about the forward pass, under the names that people give it.

All that is known to bear on the forward pass is honoured, or refused by name.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._exchange.layouts import BY_ITS_LOGITS, Arrays
from repuniv_jax.groups._model.plain import NORM_EPSILON
from repuniv_jax.groups._model.weights import in_layer
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, shorten


def _meanings(**spellings: str) -> dict[str, str]:
    return {word: ours for ours, words in spellings.items() for word in [ours, *words.split()]}


_NAMES = _meanings(
    activation="act act_fn act_type activation_fn activation_function hidden_act nonlinearity",
    operation="fn_name op operator math_operator",
    norm="normalization_type norm_type",
    embedding="",
)
_WORDS = {
    "activation": _meanings(relu="", gelu="", square="quadratic squared"),
    "operation": _meanings(
        product="add addition + x+y a+b sum plus compose composition",
        quotient="subtract subtraction sub - x-y a-b minus",
    ),
    "norm": _meanings(none="", layer="ln lnpre layernorm", rms="rmspre rmsnorm", final=""),
    "embedding": _meanings(learned="", tied="", one_hot=""),
}
# Multiplying residues makes a group only of the units. On Cn these words would be misread.
_ON_UNITS = _meanings(
    product="multiply multiplication mul mult * x*y", quotient="divide division div / x/y"
)
_ONLY = {
    "positional_embedding_type": "standard",
    "approximate": "none",  # of torch.nn.GELU
    **dict.fromkeys(("attn_scores_soft_cap", "output_logits_soft_cap"), -1),
    **dict.fromkeys(("use_local_attn", "parallel_attn_mlp", "final_rms", "gated_mlp"), False),
    **dict.fromkeys(("use_qk_norm", "post_embedding_ln", "use_attention_sinks"), False),
    "use_normalization_before_and_after": False,
    **dict.fromkeys(("logit_scale", "output_scale", "embed_scale"), 1),
}
_WITH_SEVERAL_BLOCKS = {"attention_dir": "causal", "causal": True, "is_causal": True}
_WITH_A_NORM = dict.fromkeys(("eps", "layer_norm_eps", "layer_norm_epsilon"), NORM_EPSILON)
_WITHOUT_A_NORM = dict.fromkeys(("use_ln", "use_layer_norm", "use_layernorm", "norm"), False)


def is_config(name: str, arrays: Arrays) -> bool:
    return name.startswith("config.") or arrays[name].dtype.kind == "U"


def settings_in(arrays: Arrays, group: Group) -> Iterator[dict[str, str]]:
    """Each of our settings that the config speaks of, as often as it does."""
    for name, value in _entries(arrays):
        if name not in _NAMES or not isinstance(value, str):
            continue
        ours = _NAMES[name]
        words = _WORDS[ours]
        if ours == "operation" and re.fullmatch(r"U[0-9]+", group.name):
            words = words | _ON_UNITS
        word = value.lower().replace(" ", "").removesuffix("()")
        if word not in words:
            raise _unlike_ours(name, value, " or ".join(dict.fromkeys(_WORDS[ours].values())))
        yield {ours: words[word]}


def honoured(task: GroupSettings, weights: Arrays, arrays: Arrays) -> Arrays:
    """The weights with which our forward pass computes what the config's does."""
    only = dict(_ONLY)
    if task.norm == "none":
        only |= _WITHOUT_A_NORM
    else:
        only |= _WITH_A_NORM
    if task.n_layers > 1:  # in one block, the last position sees the same either way
        only |= _WITH_SEVERAL_BLOCKS
    for name, value in _entries(arrays):
        if value != only.get(name, value) and not (name == "norm" and isinstance(value, str)):
            raise _unlike_ours(name, value, only[name])
    if task.model != "transformer":
        return weights
    scaled, config = dict(weights), dict(_entries(arrays))
    for layer in range(task.n_layers):
        factor = task.d_head**0.5 / _divisor_of_scores(config, task.d_head, layer)
        for name in {in_layer("W_Q", layer), in_layer("b_Q", layer)} & weights.keys():
            scaled[name] = weights[name] * factor
    return scaled


def _divisor_of_scores(config: Mapping[str, Any], d_head: int, layer: int) -> float:
    """As in TransformerLens, where -1 stands for the usual one."""
    divisor = config.get("attn_scale", -1)
    if isinstance(divisor, str | bool) or not (divisor > 0 or divisor == -1):
        raise _unlike_ours("attn_scale", divisor, "a positive number")
    if not (config.get("use_attn_scale", True) and config.get("scale_attn_weights", True)):
        divisor = 1
    if divisor == -1:
        divisor = d_head**0.5
    if config.get("scale_attn_by_inverse_layer_idx"):
        divisor *= layer + 1
    return float(divisor)


def _entries(arrays: Arrays) -> Iterator[tuple[str, Any]]:
    """However deep a setting lies, it goes by its own name. Weights & Biases adds `.value`."""
    for name, array in arrays.items():
        if is_config(name, arrays) and array.size == 1:
            yield name.removesuffix(".value").rpartition(".")[2].lower(), array.item()


def _unlike_ours(name: str, value: object, ours: object) -> InputError:
    return InputError(
        f"its config has {name}={shorten(value)}, where our networks have only {ours}. "
        f"{BY_ITS_LOGITS}"
    )
