"""Any pytree of arrays, to and from the nested dicts in which a folder holds it."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from repuniv_jax._core.errors import InputError, blaming
from repuniv_jax._core.task import is_built_in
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
    if is_built_in(task):
        return saved
    return structured_like(shapes_of_start(task)[part], saved)


@functools.lru_cache(maxsize=256)  # it is asked for each snapshot of each run
def shapes_of_start(task: Any) -> dict[str, PyTree]:
    key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))

    def start(init_key: jax.Array, data_key: jax.Array) -> tuple[PyTree, PyTree]:
        with blaming("The task's init fails"):
            started = task.init(init_key, data_key)
        check_start(started)
        return started

    weights, data = jax.eval_shape(start, key, key)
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
            _check_leaf(f"Among the task's {part}, the leaf {name}", leaf, part == "weights")


def _check_leaf(which: str, leaf: Any, is_weight: bool) -> None:
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
        raise InputError(
            f"{which} is a {type(leaf).__name__}, and not an array. Leave it out of what init "
            "returns, as nnx.split and equinox.partition can."
        )
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        raise InputError(
            f"{which} is a random key. Leave it out, and use the key that loss is given. In nnx, "
            "make the Dropout without rngs, and call it with rngs=nnx.Rngs(key)."
        )
    if is_weight and leaf.dtype.kind == "c":
        raise InputError(
            f"{which} is complex, and would be trained the wrong way. Keep its real and imaginary "
            "parts as two arrays, and join them with jax.lax.complex."
        )
    if leaf.dtype.kind == "V" or (is_weight and leaf.dtype == np.float16):
        raise InputError(
            f"{which} is an array of {leaf.dtype}, in which small updates are lost and which "
            "cannot always be saved. Keep it in float32, and cast it where you use it, or give "
            "precision=bfloat16."
        )
