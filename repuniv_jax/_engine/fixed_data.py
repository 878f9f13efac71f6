"""The large arrays in a task's data that are the same for every run, such as a data set.

They are held once on each device and saved once. In a run's own state, a zero stands for each.
"""

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from repuniv_jax._core.roles import depends_on
from repuniv_jax._core.task import Data

_LEAST_BYTES = 100_000

Fixed = Mapping[str, Any]
"""Such arrays by a digest of their contents, so that the arms of a grid share them too."""
Places = tuple[tuple[int, str], ...]
"""For each of them, its place among the leaves of a run's data, and its digest."""


class FixedData(NamedTuple):
    places: Places
    arrays: Fixed


@functools.lru_cache(maxsize=16)
def fixed_data(start: Any, task: Any) -> FixedData:
    """`start(task, init_seed, split_seed)` is jitted. Its trace shows what no seed affects."""
    traced = start.trace(task, np.uint32(0), np.uint32(0))
    trace, weights = traced.jaxpr.jaxpr, len(jax.tree.leaves(traced.out_info[0]))
    is_seeded = depends_on(trace, trace.invars)[weights:]
    places = [
        place
        for place, x in enumerate(trace.outvars[weights:])
        if x.aval.size * x.aval.dtype.itemsize >= _LEAST_BYTES and not is_seeded[place]
    ]
    if not places:
        return FixedData((), {})
    leaves = jax.tree.leaves(start.__wrapped__(task, np.uint32(0), np.uint32(0))[1])
    arrays = [
        np.ascontiguousarray(leaves[x], trace.outvars[weights + x].aval.dtype) for x in places
    ]
    digests = list(map(_digest, arrays))
    return FixedData(
        tuple(zip(places, digests, strict=True)), dict(zip(digests, arrays, strict=True))
    )


def replaced(data: Data, places: Places, replacement: Callable[[str], Any]) -> Data:
    """The data with `replacement(digest)` in the place of each fixed array."""
    leaves, structure = jax.tree.flatten(data)
    for place, digest in places:
        leaves[place] = replacement(digest)
    return jax.tree.unflatten(structure, leaves)


def _digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype} {array.shape}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]
