"""A batch of inputs: any pytree of arrays that have a row for each input.

An input's *entries* are the numbers of all its leaves, laid out flat one leaf after another.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.trees import by_name

Batch: TypeAlias = Any
Sources = Int[np.ndarray, "inputs entries"]
"""For each entry of each input, where to take its value from. Entries count on through a batch."""


class Leaf(NamedTuple):
    name: str
    array: Any
    entries: Int[np.ndarray, "*shape"]  # the numbers of its entries in one input


def as_batch(given: Any, what: str) -> Batch:
    """In NumPy, with the types that JAX would give it. `what` names it in a refusal."""
    if isinstance(given, Mapping):
        given = dict(given)
    x = jax.tree.map(as_array, given)
    lengths = {name: leaf.shape[:1] for name, leaf in by_name(x).items()}
    are_numbers = all(leaf.dtype.kind in "biufc" for leaf in jax.tree.leaves(x))
    if not are_numbers or len(set(lengths.values())) != 1 or min(lengths.values()) < (2,):
        raise InputError(
            f"{what} must be an array of numbers with a row for each input, or a dict or list of "
            "such arrays. It takes at least two inputs."
        )
    return x


def as_array(given: Any) -> np.ndarray:
    if hasattr(given, "detach"):  # a tensor of PyTorch's
        given = given.detach().cpu()
        if given.is_floating_point():
            given = given.float()
    array = np.asarray(given)
    if array.dtype.kind not in "OSU" and jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(jax.dtypes.canonicalize_dtype(np.promote_types(array.dtype, "f4")))
    if array.dtype.kind in "iuc":
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    return array


def count(x: Batch) -> int:
    return jax.tree.leaves(x)[0].shape[0]


def entries_in(x: Batch) -> int:
    """Those of one input."""
    return sum(leaf.entries.size for leaf in leaves_of(x))


def leaves_of(x: Batch) -> Iterator[Leaf]:
    first = 0
    for name, array in by_name(x).items():
        size = math.prod(array.shape[1:])
        yield Leaf(name, array, np.arange(first, first + size).reshape(array.shape[1:]))
        first += size


def flat(x: Batch) -> np.ndarray:
    """The entries, by input."""
    return np.hstack([np.reshape(leaf, (count(x), -1)) for leaf in jax.tree.leaves(x)])


def unmoved(x: Batch) -> Sources:
    return np.arange(count(x) * entries_in(x), dtype=np.int32).reshape(count(x), -1)


@jax.jit
def recombined(x: Batch, sources: Any) -> Batch:
    """A batch with an input for each row of `sources`. No entry may come from another leaf."""
    donors, entries = jnp.divmod(sources, entries_in(x))
    leaves, first = [], 0
    for leaf in jax.tree.leaves(x):
        size = math.prod(leaf.shape[1:])
        own = ..., slice(first, first + size)
        taken = jnp.reshape(leaf, (-1, size))[donors[own], entries[own] - first]
        leaves.append(taken.reshape(-1, *leaf.shape[1:]))
        first += size
    return jax.tree.unflatten(jax.tree.structure(x), leaves)


def has_floats(x: Batch) -> bool:
    return any(map(is_blended, leaves_of(x)))


def is_blended(leaf: Leaf) -> bool:
    """Whether a value between two of this leaf's is an input too."""
    return jnp.issubdtype(leaf.array.dtype, jnp.floating) and not is_mask(leaf)


def is_mask(leaf: Leaf) -> bool:
    return "mask" in leaf.name.lower()
