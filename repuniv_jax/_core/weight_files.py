"""Weights as arrays by name, in files from NumPy, PyTorch and safetensors."""

import collections
import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.files import check_is_fetched, read_arrays, write_atomically

Arrays = dict[str, np.ndarray]

STATE_DICT_SUFFIXES = (".pt", ".pth", ".safetensors")
_WRAPPERS = ("model", "state_dict", "model_state_dict")
_CONFIGS = ("config", "cfg")
_TRAINING_STATE = re.compile(r"optimi[sz]er|scheduler|epoch|step|loss|acc")
_OUR_METADATA = "repuniv_jax"

Tree = dict[str, Any]

_SEPARATOR = "/"


def read_weights(path: Path) -> Arrays:
    """Read an `.npz`, a PyTorch file or a `.safetensors` file. No code in it is run.

    A checkpoint gives the state dict under its `model` key, and whatever lies beside that but for
    the state of training. The plain values of its config get names such as `config.act_fn`.
    """
    check_is_fetched(path)
    if path.suffix == ".safetensors":
        return _read_safetensors(path)
    return _read_torch(path) if _is_from_torch(path) else read_arrays(path)


def write_state_dict(path: Path, weights: Arrays, about: Mapping[str, Any]) -> None:
    """With a `config` in `about` it is a checkpoint, and else a bare state dict with metadata."""
    weights = {name: np.array(array, order="C") for name, array in weights.items()}
    if path.suffix == ".safetensors":
        write_atomically(path, safetensors.numpy.save(weights, {_OUR_METADATA: json.dumps(about)}))
        return
    torch = _torch(f"Writing {path.name}")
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
    try:
        with safetensors.safe_open(path, framework="flax") as file:  # NumPy has no bfloat16
            about = json.loads((file.metadata() or {}).get(_OUR_METADATA, "{}"))
            return _as_arrays(about | {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError, TypeError):
        raise InputError(f"{path} is damaged, or is no safetensors file. Save it again.") from None


def _read_torch(path: Path) -> Arrays:
    torch = _torch(f"Reading {path.name}")
    try:
        saved = _unwrapped(torch.load(path, map_location="cpu", weights_only=True))
        return _as_arrays(
            {str(k): x.detach().float() if torch.is_tensor(x) else x for k, x in saved.items()}
        )
    except Exception as error:  # torch raises many kinds for a bad file
        raise InputError(
            f"{path} cannot be read as weights alone ({type(error).__name__}): it is damaged, or "
            "holds Python objects. Save it with torch.save(model.state_dict(), ...)."
        ) from None


def _unwrapped(saved: Mapping[str, Any]) -> dict[str, Any]:
    for wrapper in _WRAPPERS:
        if isinstance(state := saved.get(wrapper), Mapping):
            beside = [key for key in saved if key != wrapper and not _TRAINING_STATE.search(key)]
            return {**state, **{f"another {k}" if k in state else k: saved[k] for k in beside}}
    return {**saved, **getattr(saved, "_metadata", {}).get(_OUR_METADATA, {})}


def _as_arrays(contents: Mapping[str, Any]) -> Arrays:
    arrays: Arrays = {}
    for name, value in contents.items():
        if name in _CONFIGS and isinstance(value, Mapping):
            plain = {k: x for k, x in value.items() if isinstance(x, str | int | float)}
            arrays |= {f"config.{k}": np.asarray(x) for k, x in plain.items()}
            continue
        array = np.asarray(value)
        if array.dtype.kind == "O":  # kept only so that a reader can name it
            array = np.asarray(type(value).__name__)
        arrays[name] = array.astype(np.float32) if array.dtype.kind == "V" else array
    return arrays


def _torch(purpose: str) -> ModuleType:
    try:
        import torch
    except ImportError:
        raise InputError(
            f"{purpose} needs PyTorch. Install the torch extra: pip install '.[torch]'."
        ) from None
    return torch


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
        return np.stack(trees)
    names = dict.fromkeys(name for tree in trees for name in tree)
    return {name: stack_trees([tree[name] for tree in trees]) for name in names}
