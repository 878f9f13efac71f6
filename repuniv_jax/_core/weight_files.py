"""Weights as arrays by name, in files from NumPy, PyTorch and safetensors."""

import collections
import contextlib
import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import (
    check_is_fetched,
    is_file,
    read_arrays,
    read_text,
    write_atomically,
)
from repuniv_jax._core.torch_files import import_torch, read_torch

Arrays = dict[str, np.ndarray]

STATE_DICT_SUFFIXES = (".pt", ".pth", ".safetensors")
CONFIG = "config."
_WRAPPERS = ("model", "state_dict", "model_state_dict")
_CONFIG_FILES = ("config.json", "cfg.json")
_TRAINING_STATE = re.compile(
    r"(optimi[sz]er|scheduler|scaler|callback|metric|histor|checkpoint|loop|rng|seed|epoch|step"
    r"|loss|acc|labels|_data\b|^data$|^opt(im)?$)",
    re.IGNORECASE,
)
_OUR_METADATA = "repuniv_jax"

Tree = dict[str, Any]

_SEPARATOR = "/"


def read_weights(path: Path) -> Arrays:
    """Read an `.npz`, a PyTorch file or a `.safetensors` file. No code in it is run.

    A checkpoint gives its state dict, and the arrays beside that but for the state of training.
    Its plain values, and those of a config.json beside the file, get names such as `config.act_fn`
    or `config.model.act_fn`. A file that cannot be read raises an `InputError`.
    """
    check_is_fetched(path)
    if path.suffix == ".safetensors":
        arrays = _read_safetensors(path)
    elif _is_from_torch(path):
        arrays = _unwrapped(path, read_torch(path))
    else:
        arrays = read_arrays(path)
    for file in filter(is_file, map(path.with_name, _CONFIG_FILES)):
        try:
            config = json.loads(read_text(file, max_megabytes=1))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{file} is no JSON ({shorten(error)}). Mend or move it.") from None
        arrays |= _plain_values(config, f"{CONFIG}{file.stem}_json")
    return arrays


def write_state_dict(path: Path, weights: Arrays, about: Mapping[str, Any]) -> None:
    """With a `config` in `about` it is a checkpoint, and else a bare state dict with metadata."""
    weights = {name: np.array(array, order="C") for name, array in weights.items()}
    if path.suffix == ".safetensors":
        write_atomically(path, safetensors.numpy.save(weights, {_OUR_METADATA: json.dumps(about)}))
        return
    torch = import_torch(f"Writing {path.name}")
    state: Any = collections.OrderedDict({k: torch.from_numpy(x) for k, x in weights.items()})
    if "config" in about:
        state = {"model": state, **about}
    else:
        state._metadata = {_OUR_METADATA: dict(about)}  # PyTorch's own place for such notes
    torch.save(state, buffer := io.BytesIO())
    write_atomically(path, buffer.getbuffer())


def _is_from_torch(path: Path) -> bool:
    """By content where it can tell, since an earlier release wrote an `.npz` under any name."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("data.pkl") for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix in STATE_DICT_SUFFIXES


def _read_safetensors(path: Path) -> Arrays:
    """Not as JAX's arrays: making one starts its devices, before a sweep has claimed them."""
    from jax.dtypes import canonicalize_dtype  # importing jax also teaches NumPy bfloat16

    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata: dict[str, Any] = file.metadata() or {}
    except (safetensors.SafetensorError, ValueError, TypeError):
        raise InputError(f"{path} is damaged, or is no safetensors file. Save it again.") from None
    except AttributeError:  # it looks in vain for a type such as numpy.float8_e5m2
        raise InputError(f"{path} has floats of under 16 bits. Save it in float32.") from None
    arrays = {name: x.astype(canonicalize_dtype(x.dtype)) for name, x in stored.items()}
    for name, text in metadata.items():
        with contextlib.suppress(ValueError, RecursionError):  # it can hold only text
            metadata[name] = json.loads(text)
    floats = {k: x.astype(np.float32) for k, x in arrays.items() if x.dtype.kind == "V"}
    return arrays | floats | _beside_weights(metadata | _our_notes(metadata))


def _unwrapped(path: Path, saved: dict[str, Any]) -> Arrays:
    states = {k: x for k, x in saved.items() if _is_state_dict(x) and not _is_training_state(k)}
    wrapper = next((name for name in _WRAPPERS if name in states), None)
    if wrapper is None and len(states) > 1:
        raise InputError(
            f"{path} has weights under both {' and '.join(list(states)[:2])}. Save the ones to "
            "analyse alone, or under the key model."
        )
    if wrapper is None and not states:
        bare = {name: x for name, x in saved.items() if isinstance(x, np.ndarray)}
        return bare | _beside_weights(saved | _our_notes(saved.get("_metadata", {})))
    state = states.pop(wrapper or next(iter(states)))
    weights = {name: x for name, x in state.items() if isinstance(x, np.ndarray)}
    # A second copy is one from earlier, or an average. Other weights may be part of the network.
    for name, other in states.items():
        if other.keys() != state.keys():
            weights |= {f"{name} {k}": x for k, x in other.items() if isinstance(x, np.ndarray)}
    for name, array in saved.items():
        if isinstance(array, np.ndarray) and not _is_training_state(name):
            weights[f"another {name}" if name in weights else name] = array
    return weights | _beside_weights(saved)


def _is_state_dict(value: Any) -> bool:
    arrays = value.values() if isinstance(value, dict) else []
    return any(isinstance(x, np.ndarray) and x.ndim > 1 and x.dtype.kind == "f" for x in arrays)


def _is_training_state(name: str) -> bool:
    """`model_at_best_loss` is not, though it has such a word."""
    return bool(_TRAINING_STATE.search(name)) and not re.search("model|weights|indices", name)


def _our_notes(metadata: Any) -> dict[str, Any]:
    notes = metadata.get(_OUR_METADATA) if isinstance(metadata, dict) else None
    return notes if isinstance(notes, dict) else {}


def _beside_weights(saved: Mapping[str, Any]) -> Arrays:
    """The lists that describe a problem keep their names, and plain values become the config."""
    arrays: Arrays = {}
    for name, value in saved.items():
        if name in ("table", "train_mask", "train_indices") and isinstance(value, list):
            with contextlib.suppress(ValueError):  # its rows may be of unequal length
                arrays[name] = np.asarray(value)
        elif name in ("config", "cfg"):
            arrays |= _plain_values(value, CONFIG[:-1])
        elif name not in ("_metadata", _OUR_METADATA) and not _is_training_state(name):
            arrays |= _plain_values(value, f"{CONFIG}saved.{name}")
    return arrays


def _plain_values(value: Any, name: str) -> Arrays:
    if isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63):
        return {name: np.asarray(value)}
    inner = value.items() if isinstance(value, dict) else ()
    # An optimiser has an eps of its own.
    wanted = [(k, x) for k, x in inner if not re.search("optim|schedul", k, re.IGNORECASE)]
    return {k: x for key, item in wanted for k, x in _plain_values(item, f"{name}.{key}").items()}


def write_tree(path: Path, tree: Tree) -> None:
    """Save nested dicts of arrays as an `.npz` with names like `block0/W_Q`."""
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **flatten(tree))
    write_atomically(path, buffer.getbuffer())


def read_tree(path: Path) -> Tree:
    return unflatten(read_arrays(path))


def unflatten(arrays: Mapping[str, np.ndarray]) -> Tree:
    tree: Tree = {}
    for name, array in arrays.items():
        *parents, leaf = name.split(_SEPARATOR)
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = array
    return tree


def flatten(tree: Tree, prefix: str = "") -> dict[str, np.ndarray]:
    flat: dict[str, np.ndarray] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(dict(value), f"{prefix}{name}{_SEPARATOR}")
        else:
            flat[f"{prefix}{name}"] = np.asarray(value)
    return flat


def stack_trees(trees: Sequence[Any]) -> Any:
    if not isinstance(trees[0], Mapping):
        is_one_array = len(trees) > 1 and all(tree is trees[0] for tree in trees)
        shape = len(trees), *np.shape(trees[0])
        return np.broadcast_to(trees[0], shape) if is_one_array else np.stack(trees)
    names = dict.fromkeys(name for tree in trees for name in tree)
    return {name: stack_trees([tree[name] for tree in trees]) for name in names}
