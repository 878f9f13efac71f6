"""The *columns* of an input: the pieces of it that are shuffled and redrawn as wholes."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from repuniv_jax._core.errors import InputError

Columns = dict[str, Int[np.ndarray, "inputs entries"]]
"""By a column's name, where its entries lie in each input, once that is laid out flat."""
Sources = Int[np.ndarray, "inputs size"]
"""For each entry of each input, the entry of the whole flat batch to take its value from."""

_MOST_COLUMNS = 64
_PATCHES_ALONG_A_SIDE = 4
_MOST_CHANNELS = 4
_DONORS_TRIED = 32


def usual_columns(x: np.ndarray) -> Columns:
    """Patches of an image, and else the places along an input's first axis that has several."""
    entries = np.arange(x[0].size).reshape(x.shape[1:])
    if x.ndim == 4 and min(_as_image(entries).shape[:2]) > 1:
        by_name = _patches(_as_image(entries))
    else:
        by_name = _places(np.atleast_1d(entries.squeeze()))
    return {name: np.broadcast_to(own.ravel(), (len(x), own.size)) for name, own in by_name.items()}


def named_columns(x: np.ndarray, masks: Mapping[str, Any]) -> Columns:
    if not isinstance(masks, Mapping) or not masks:
        raise InputError("A task's columns returns a dict of boolean masks by name.")
    columns = {}
    for name, mask in masks.items():
        flat = _flat_mask(np.asarray(mask), x)
        sizes = set() if flat is None else set(flat.sum(axis=1))
        if flat is None or len(sizes) != 1 or 0 in sizes:
            raise InputError(
                f"The task's column '{name}' must be booleans of the shape {x.shape} or "
                f"{x.shape[1:]}, with equally many true in each input, and at least one."
            )
        columns[str(name)] = np.nonzero(flat)[1].reshape(len(x), -1)
    return columns


def unmoved(x: np.ndarray) -> Sources:
    return np.arange(x.size, dtype=np.int32).reshape(len(x), -1)


def taking(x: np.ndarray, columns: Columns, donors: Mapping[str, np.ndarray]) -> Sources:
    """Each input takes the named columns from other inputs, which `donors` gives."""
    sources, size = unmoved(x), x[0].size
    for name, donor in donors.items():
        entries, takers = columns[name], np.flatnonzero(donor != np.arange(len(x)))
        given = size * donor[takers, None] + entries[donor[takers]]
        sources[takers[:, None], entries[takers]] = given
    return sources


def shuffling(x: np.ndarray, columns: Columns) -> Sources:
    random = np.random.default_rng(0)
    return taking(x, columns, {name: random.permutation(len(x)) for name in columns})


def differing_donors(x: np.ndarray, entries: np.ndarray) -> Int[np.ndarray, "inputs"]:
    """For each input, a near one in which this column has another value, if there is one."""
    values = np.take_along_axis(x.reshape(len(x), -1), entries, axis=1)
    own = np.arange(len(x))
    donors = own.copy()
    for distance in range(1, _DONORS_TRIED + 1):
        lacking = np.flatnonzero((values[donors] == values).all(axis=1))
        if not len(lacking):
            break
        donors[lacking] = (lacking - distance) % len(x)
    return donors


def least_overlapping(columns: Sequence[np.ndarray]) -> Int[np.ndarray, "some"]:
    """The inputs in which these columns share the fewest entries, which is usually none."""
    shared = (np.diff(np.sort(np.hstack(columns))) == 0).sum(axis=1)
    return np.flatnonzero(shared == shared.min())


def _as_image(entries: np.ndarray) -> Int[np.ndarray, "height width channels"]:
    first, height, last = entries.shape
    has_channels_first = last > _MOST_CHANNELS and (
        first <= _MOST_CHANNELS or height == last != first
    )
    if has_channels_first:
        return np.moveaxis(entries, 0, -1)
    return entries


def _patches(image: Int[np.ndarray, "height width channels"]) -> dict[str, np.ndarray]:
    rows, columns = (_bands(side, _PATCHES_ALONG_A_SIDE) for side in image.shape[:2])
    return {
        f"({i}, {j})": image[np.ix_(rows[i], columns[j])]
        for i, j in itertools.product(range(len(rows)), range(len(columns)))
    }


def _places(entries: np.ndarray) -> dict[str, np.ndarray]:
    """Of very many, neighbours go together, under the name of the first."""
    return {str(band[0]): entries[band] for band in _bands(len(entries), _MOST_COLUMNS)}


def _bands(length: int, most: int) -> list[np.ndarray]:
    return np.array_split(np.arange(length), min(length, most))


def _flat_mask(mask: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    if mask.dtype != bool or mask.shape not in (x.shape, x.shape[1:]):
        return None
    return np.broadcast_to(mask, x.shape).reshape(len(x), math.prod(x.shape[1:]))
