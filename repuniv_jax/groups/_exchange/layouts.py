"""Between our names and shapes for weights, and TransformerLens's or the paper's authors'."""

import re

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
        name = name if name and name not in ours else f"unknown {key}"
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
        listed = (
            shorten(", ".join(keys[name] for name in arrays if name in keys), 120) or "no weights"
        )
        raise InputError(
            f"its layout is unknown. It holds {listed}, and we read TransformerLens's names and "
            f"our own. {BY_ITS_LOGITS}"
        )
    shapes = weight_shapes(settings)
    arrays = {name: np.zeros(shape) for name, shape in bias_shapes(settings).items()} | arrays
    missing = shorten(", ".join(name for name in shapes if name not in arrays), 300)
    unused = shorten(", ".join(keys[name] for name in arrays if name not in shapes), 300)
    layout = f"This {settings.model} has {shorten(', '.join(shapes), 300)}"
    if missing:
        instead = f", and has {unused} instead" if unused else ""
        raise InputError(f"it lacks {missing}{instead}. {layout}. {advice}")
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
    return f"blocks.{layer}.{key}" if key.startswith(("attn", "mlp", "ln1", "ln2")) else key


def _our_name(key: str) -> str | None:
    parts = _ALIASES.get(key, key).split(".")
    is_norm = len(parts) > 1 and parts[-2] in ("ln1", "ln2", "ln_final")
    name = "_".join(parts[-2:]) if is_norm else parts[-1]
    name = _ALIASES.get(name, name) if name.startswith("W") else name
    block = re.search(r"\bblocks\.([0-9]{1,2})\.", key)
    return in_layer(name, int(block[1]) if block else 0) if _WEIGHT.fullmatch(name) else None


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
    return array.ravel() if name.startswith(("b_Q", "b_K", "b_V")) else array
