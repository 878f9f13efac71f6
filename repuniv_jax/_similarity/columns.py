"""The *columns* of an input: the pieces of it that are shuffled and redrawn as wholes."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from repuniv_jax._core import batches
from repuniv_jax._core.batches import Batch, Leaf, Sources
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.trees import by_name

Columns = dict[str, Int[np.ndarray, "inputs entries"]]
"""By a column's name, where its entries lie in each input, once that is laid out flat."""

_MOST_COLUMNS = 64
_PATCHES_ALONG_A_SIDE = 4
_MOST_CHANNELS = 4
_DONORS_TRIED = 32
_OF_LENGTHS = ("len", "lens", "length", "lengths")


def usual_columns(x: Batch) -> Columns:
    """A mask moves with what it masks. A length, and what all inputs share, stay in place."""
    leaves = list(batches.leaves_of(x))
    moving = [leaf for leaf in leaves if _can_move(leaf)] or leaves[:1]
    masks = {x.name: x for x in leaves if batches.is_mask(x) or x.array.dtype == bool}
    by_leaf, taken = {}, set[str]()
    for leaf in sorted(moving, key=lambda leaf: leaf.name in masks):  # the masks last
        if leaf.name not in taken:
            own = [x for x in masks.values() if x.name not in taken and _fits(x, leaf)]
            taken.update(x.name for x in (leaf, *own))
            by_leaf[leaf.name] = _pieces(leaf, own)
    columns = {}
    for leaf_name, pieces in by_leaf.items():
        for place, entries in pieces.items():
            if len(by_leaf) == 1:
                name = place
            elif len(pieces) == 1:
                name = leaf_name
            else:
                name = f"{leaf_name} {place}"
            columns[name] = np.broadcast_to(entries, (batches.count(x), entries.size))
    return columns


def named_columns(x: Batch, masks: Mapping[str, Any]) -> Columns:
    if not isinstance(masks, Mapping) or not masks:
        raise InputError("A task's columns returns a dict of boolean masks by name.")
    columns = {}
    for name, mask in masks.items():
        by_leaf = _flat_masks(mask, x)
        if by_leaf is None or not all(map(_is_even, by_leaf)) or not np.hstack(by_leaf).any():
            shapes = jax.tree.map(lambda leaf: str(leaf.shape[1:]), x)
            raise InputError(
                f"The task's column '{name}' must be booleans of the shape of one input, {shapes}, "
                "or of the whole batch. Equally many must be true in each input, and at least one."
            )
        columns[str(name)] = np.nonzero(np.hstack(by_leaf))[1].reshape(batches.count(x), -1)
    return columns


def taking(x: Batch, columns: Columns, donors: Mapping[str, np.ndarray]) -> Sources:
    """Each input takes the named columns from other inputs, which `donors` gives."""
    sources = batches.unmoved(x)
    inputs, size = sources.shape
    for name, donor in donors.items():
        entries, takers = columns[name], np.flatnonzero(donor != np.arange(inputs))
        given = size * donor[takers, None] + entries[donor[takers]]
        sources[takers[:, None], entries[takers]] = given
    return sources


def shuffling(x: Batch, columns: Columns) -> Sources:
    random = np.random.default_rng(0)
    return taking(x, columns, {name: random.permutation(batches.count(x)) for name in columns})


def differing_donors(x: Batch, entries: np.ndarray) -> Int[np.ndarray, "inputs"]:
    """For each input, a near one in which this column has another value, if there is one."""
    values = np.take_along_axis(batches.flat(x), entries, axis=1)
    donors = np.arange(len(values))
    for distance in range(1, _DONORS_TRIED + 1):
        lacking = np.flatnonzero((values[donors] == values).all(axis=1))
        if not len(lacking):
            break
        donors[lacking] = (lacking - distance) % len(values)
    return donors


def least_overlapping(columns: Sequence[np.ndarray]) -> Int[np.ndarray, "some"]:
    """The inputs in which these columns share the fewest entries, which is usually none."""
    shared = (np.diff(np.sort(np.hstack(columns))) == 0).sum(axis=1)
    return np.flatnonzero(shared == shared.min())


def _can_move(leaf: Leaf) -> bool:
    is_a_length = leaf.name.lower().rpartition("_")[2] in _OF_LENGTHS
    return not is_a_length and bool((leaf.array != leaf.array[:1]).any())


def _fits(mask: Leaf, leaf: Leaf) -> bool:
    return mask is not leaf and mask.entries.shape == leaf.entries.shape[:1] != ()


def _pieces(leaf: Leaf, masks: Sequence[Leaf]) -> dict[str, Int[np.ndarray, "entries"]]:
    """Patches of an image, and else the places along the first axis that has several."""
    entries = leaf.entries
    if masks:
        beside = [mask.entries for mask in masks]
        pieces = _places(np.column_stack([entries.reshape(len(entries), -1), *beside]))
    elif entries.ndim == 3 and min(_as_image(entries).shape[:2]) > 1:
        pieces = _patches(_as_image(entries))
    else:
        pieces = _places(np.atleast_1d(entries.squeeze()))
    return {name: own.ravel() for name, own in pieces.items()}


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


def _flat_masks(given: Any, x: Batch) -> list[np.ndarray] | None:
    """One for each leaf of the batch. Where that has several, `given` may leave some out."""
    masks = {"array": given} if isinstance(x, np.ndarray) else by_name(given)
    flat = []
    for leaf in batches.leaves_of(x):
        shape = leaf.array.shape
        mask = np.asarray(masks.pop(leaf.name, np.zeros(shape, bool)))
        if mask.dtype != bool or mask.shape not in (shape, shape[1:]):
            return None
        flat.append(np.broadcast_to(mask, shape).reshape(shape[0], math.prod(shape[1:])))
    if masks:
        return None
    return flat


def _is_even(mask: np.ndarray) -> bool:
    return len(set(mask.sum(axis=1))) == 1
