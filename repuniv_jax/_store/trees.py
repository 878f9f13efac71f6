"""Nested dicts of arrays, saved as `.npz` files."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from repuniv_jax._core.atomic import write_atomically
from repuniv_jax._core.files import read_arrays

Tree = dict[str, Any]

_SEPARATOR = "/"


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
