"""Our networks, as other programs and `analyze` read them."""

from typing import Any

import numpy as np

from repuniv_jax.groups._exchange.layouts import Arrays, lens_key
from repuniv_jax.groups._model.plain import NORM_EPSILON, token_embeddings, unembedding
from repuniv_jax.groups._model.weights import bias_shapes
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import Data, InputError, Params, unchecked_replace

_LENS_NORMS = {"none": None, "layer": "LN", "rms": "RMS"}


def exported_arrays(task: GroupTask, params: Params, data: Data) -> Arrays:
    return _described(task, data) | params


def state_dict(task: GroupTask, params: Params, data: Data) -> tuple[Arrays, dict[str, Any]]:
    about = {name: array.tolist() for name, array in _described(task, data).items()}
    if task.model != "transformer":
        return params, about
    about.pop("embedding", None)  # both matrices are written out
    return _lens_weights(task, params), about | {"config": _lens_config(task)}


def _described(task: GroupTask, data: Data) -> Arrays:
    if task.own_neurons is not None:
        raise InputError("Our layouts cannot describe a model of your own. Use params(run).")
    described = {"group": np.array(task.group.name), "table": task.group.table.astype(np.int16)}
    if np.any(data["train_mask"]):  # all that it was ever trained on
        described["train_mask"] = np.asarray(data["train_mask"] | data.get("seen_mask", False))
    for name in ("operation", "activation", "embedding"):
        if getattr(task, name) != getattr(GroupTask, name) or name == "activation":
            described[name] = np.array(getattr(task, name))
    return described


def _lens_config(task: GroupTask) -> dict[str, Any]:
    """The arguments of `HookedTransformerConfig`."""
    advice = "Export this network as an .npz."
    if task.activation == "square":
        raise InputError(f"TransformerLens has no activation=square. {advice}")
    if task.norm not in _LENS_NORMS:
        raise InputError(f"TransformerLens has no norm={task.norm}. {advice}")
    sizes = ("n_layers", "d_model", "n_heads", "d_head", "d_mlp")
    return {name: getattr(task, name) for name in sizes} | {
        "n_ctx": 3,
        "d_vocab": task.group.order + 1,
        "d_vocab_out": task.group.order,
        "act_fn": task.activation,
        "normalization_type": _LENS_NORMS[task.norm],
        "eps": NORM_EPSILON,
    }


def _lens_weights(task: GroupTask, params: Params) -> Arrays:
    """It has every bias and both embeddings, and keeps its causal masks among its weights."""
    biases = bias_shapes(unchecked_replace(task, bias=True))
    weights = {name: np.zeros(shape, np.float32) for name, shape in biases.items()} | params
    weights |= {"W_E": token_embeddings(task, params), "W_U": unembedding(params)}
    state = {}
    for name, array in weights.items():
        shape = array.shape
        if name.startswith(("b_Q", "b_K", "b_V")):
            shape = task.n_heads, -1
        state[lens_key(name)] = np.reshape(array, shape)
    for layer in range(task.n_layers):
        state[f"blocks.{layer}.attn.mask"] = np.tri(3, dtype=bool)
        state[f"blocks.{layer}.attn.IGNORE"] = np.array(-np.inf, np.float32)
    return state
