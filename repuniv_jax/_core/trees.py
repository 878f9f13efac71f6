"""Any pytree of arrays, to and from the nested dicts in which a folder holds it."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.weight_files import Tree, flatten, unflatten


def by_name(tree: PyTree) -> dict[str, Any]:
    """Its leaves, under names such as `layers/0/kernel`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "array": leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def as_dicts(tree: PyTree) -> Tree:
    return unflatten(by_name(tree))


def structured_like(like: PyTree, dicts: Tree) -> PyTree:
    """The inverse of `as_dicts`. A dict keeps any entries that `like` does not have."""
    arrays, names = flatten(dicts), list(by_name(like))
    if missing := [name for name in names if name not in arrays]:
        raise InputError(f"The saved arrays lack {missing[0]}. Give the task that was trained.")
    tree = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in names])
    further = {name: x for name, x in arrays.items() if name not in names and "/" not in name}
    return tree | further if isinstance(tree, dict) else tree


def in_its_structure(task: Any, saved: Tree, part: str) -> PyTree:
    """A task's saved `weights` or `data`, as its `init` returns them. Our studies' are dicts."""
    if type(task).__module__.startswith("repuniv_jax."):
        return saved
    return structured_like(shapes_of_start(task)[part], saved)


@functools.lru_cache(maxsize=32)  # it is asked for each snapshot of each run
def shapes_of_start(task: Any) -> dict[str, PyTree]:
    key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    weights, data = jax.eval_shape(task.init, key, key)
    return {"weights": weights, "data": data}


def check_start(started: Any) -> None:
    """Refuse what a task's `init` returns, unless it can be trained and saved."""
    if type(started) is not tuple or len(started) != 2:
        raise InputError("A task's init returns two things: the weights, and the data or {}.")
    for part, tree in zip(("weights", "data"), started, strict=True):
        leaves = by_name(tree)
        if len(leaves) < len(jax.tree.leaves(tree)):
            raise InputError(f"Two leaves of the task's {part} have one name. Rename one.")
        for name, leaf in leaves.items():
            dtype = leaf.dtype if isinstance(leaf, jax.Array | np.ndarray | np.generic) else None
            kind = np.inexact if part == "weights" else np.generic
            is_key = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
            if dtype is None or is_key or not jax.dtypes.issubdtype(dtype, kind):
                found = f"a {type(leaf).__name__}" if dtype is None else f"an array of {dtype}"
                wanted = "arrays of floats" if part == "weights" else "arrays of numbers"
                raise InputError(
                    f"The task's {part} must be {wanted}, but the leaf {name} is {found}. Leave "
                    "it out of what init returns, as nnx.split and equinox.partition can."
                )
