"""Between our weights and TransformerLens's or the paper's authors': names, shapes and sizes."""

import re
from typing import Any

import numpy as np

from repuniv_jax.groups._model.weights import bias_shapes, in_layer, weight_shapes
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, shorten

Arrays = dict[str, np.ndarray]

BY_ITS_LOGITS = (
    "Any other network can be analysed by its outputs. From Python, give groups.record a function "
    "from a and b to the logits, and give what it returns to run_analysis."
)
_ALIASES = {"W_x": "W_a", "W_y": "W_b", "W": "W_in", "b": "b_in"}
_WEIGHT = re.compile(
    r"(W_(a|b|ab|E|pos|Q|K|V|O|in|out|U)|b_(Q|K|V|O|in|out|U)|ln(1|2|_final|)_[wb])(_[0-9]+)?"
    r"|logits|neurons"
)
_BIAS = re.compile(r"(.*\.)?(b|bias|b_\w+)")
_LENS_MODULES = {"E": "embed", "pos": "pos_embed", "U": "unembed", "in": "mlp", "out": "mlp"}


def in_our_layout(arrays: Arrays, order: int) -> tuple[Arrays, dict[str, str]]:
    """The arrays that have a say in what the network computes, and what the file calls each.

    One that is not known, or is the second of its kind, gets a name that no architecture has.
    """
    ours: Arrays = {}
    keys: dict[str, str] = {}
    for key, array in arrays.items():
        name = _our_name(key)
        if name is None or name in ours:
            name = f"unknown {key}"
        ours[name], keys[name] = array, key
    ours = {name: x for name, x in ours.items() if not _says_nothing(keys[name], x, ours)}
    if "W_O" in ours and ours["W_O"].ndim == 2:
        ours = {name: _from_older_lens(name, array, ours) for name, array in ours.items()}
    if "W_pos" in ours:
        ours = {name: _trimmed(name, array, order) for name, array in ours.items()}
    return ours, keys


def as_weights_of(
    settings: GroupSettings, arrays: Arrays, keys: dict[str, str], advice: str = BY_ITS_LOGITS
) -> Arrays:
    """Exactly one architecture's weights. Every array must be used, or it is another network."""
    if all(name.startswith(("unknown ", "b_", "ln")) for name in arrays):
        listed = shorten(", ".join(keys[name] for name in arrays if name in keys), 120)
        raise InputError(
            f"its layout is unknown. It holds {listed or 'no weights'}, and we read "
            f"TransformerLens's names and our own. {BY_ITS_LOGITS}"
        )
    shapes = weight_shapes(settings)
    arrays = {name: np.zeros(shape) for name, shape in bias_shapes(settings).items()} | arrays
    missing = shorten(", ".join(name for name in shapes if name not in arrays), 300)
    unused = shorten(", ".join(keys[name] for name in arrays if name not in shapes), 300)
    layout = f"This {settings.model} has {shorten(', '.join(shapes), 300)}"
    if missing and unused:
        raise InputError(f"it lacks {missing}, and has {unused} instead. {layout}. {advice}")
    if missing:
        raise InputError(f"it lacks {missing}. {layout}. {advice}")
    if unused:
        raise InputError(f"it holds {unused}, which would go unused. {layout}. {advice}")
    for name, shape in shapes.items():
        if arrays[name].dtype.kind not in "fiu" or arrays[name].shape != shape:
            raise InputError(
                f"{keys.get(name, name)} is {arrays[name].dtype} of shape {arrays[name].shape}. "
                f"For this {settings.model} on {settings.group}, of order {settings.group.order}, "
                f"it must be numbers of shape {shape}. {advice}"
            )
    return {name: arrays[name].astype(np.float32) for name in shapes}


def lens_key(name: str) -> str:
    """TransformerLens's name for one of a transformer's weights."""
    name, layer = re.fullmatch(r"(.+?)(?:_([0-9]+))?", name).groups("0")  # type: ignore[union-attr]
    if name.startswith("ln"):
        key = ".".join(name.rsplit("_", 1))
    else:
        key = f"{_LENS_MODULES.get(name[2:], 'attn')}.{name}"
    if key.startswith(("attn", "mlp", "ln1", "ln2")):
        return f"blocks.{layer}.{key}"
    return key


def _our_name(key: str) -> str | None:
    *modules, name = _ALIASES.get(key, key).split(".")
    if modules and modules[-1] in ("ln1", "ln2", "ln_final"):
        name = f"{modules[-1]}_{name}"
    elif name.startswith("W"):
        name = _ALIASES.get(name, name)
    if not _WEIGHT.fullmatch(name):
        return None
    block = re.search(r"\bblocks\.([0-9]{1,2})\.", key)
    if block is None:
        return name
    return in_layer(name, int(block[1]))


def _says_nothing(key: str, array: np.ndarray, weights: Arrays) -> bool:
    """Whether an array only repeats what our networks do anyway."""
    if array.dtype.kind not in "fiub":
        return False
    match key.rpartition(".")[2]:
        case "x_embed" | "y_embed":
            return "W_E" in weights and np.array_equal(array, weights["W_E"], equal_nan=True)
        case "mask":
            return array.ndim == 2 and np.array_equal(array, np.tri(len(array)))
        case "IGNORE":  # the score of a masked position
            return True
    is_of_a_norm = (_our_name(key) or "").startswith("ln")
    return bool(_BIAS.fullmatch(key)) and not is_of_a_norm and not array.any()


def _from_older_lens(name: str, array: np.ndarray, weights: Arrays) -> np.ndarray:
    """Its matrices multiply from the left, and `W_O` has all heads in one."""
    if not name.startswith("W_") or name in ("W_pos", "W_U") or array.ndim < 2:
        return array
    heads = len(np.atleast_1d(weights.get("W_Q", array)))
    if name.startswith("W_O") and array.shape[1] % heads == 0:
        return array.T.reshape(heads, -1, len(array))
    return array.mT


def _trimmed(name: str, array: np.ndarray, order: int) -> np.ndarray:
    """Without the positions after `a b =`, or the class of `=`, which is never the answer."""
    if name == "W_pos" and array.ndim == 2:
        return array[:3]
    if name in ("W_U", "b_U") and array.shape[-1:] == (order + 1,):
        return array[..., :-1]
    if name.startswith(("b_Q", "b_K", "b_V")):
        return array.ravel()
    return array


def architecture_of(weights: Arrays) -> dict[str, Any]:
    """The settings that the arrays imply. Whether all of them agree is checked later."""

    def size(name: str, axis: int) -> int:
        if name not in weights or axis >= weights[name].ndim:
            return 1
        return max(1, weights[name].shape[axis])

    if "logits" in weights:
        model = "logits+neurons" if "neurons" in weights else "logits"
        return {"model": model, "d_hidden": size("neurons", 2)}
    later_layers = filter(None, (re.fullmatch(r"W_in_(\d+)", name) for name in weights))
    shared = {
        "n_layers": 1 + max((int(match[1]) for match in later_layers), default=0),
        "bias": any(name.startswith("b_") for name in weights),
    }
    found: dict[str, Any]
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
    if first_gain in weights:
        return {"norm": "layer"}
    return {"norm": "final"}
