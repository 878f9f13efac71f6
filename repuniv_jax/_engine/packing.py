"""Weights stacked by shape, so that an optimiser takes a few large steps and not many small ones.

A small transformer has 53 arrays of 10 shapes. On a GPU each array costs its own kernels, and SOAP
has a dozen for each.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from repuniv_jax._core.numerics import stack
from repuniv_jax._core.task import Params


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """One entry for each shape: its weights, or whatever an optimiser keeps for them."""

    matrices: tuple[PyTree, ...]  # those that Muon and SOAP precondition
    others: tuple[PyTree, ...]


@dataclass(frozen=True)
class Packing:
    """Which of a network's arrays are stacked together, by their places among its leaves."""

    structure: Any
    names: tuple[str, ...]
    matrices: tuple[tuple[int, ...], ...]
    others: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, params: Params, embeddings: tuple[str, ...]) -> "Packing":
        leaves, structure = jax.tree.flatten_with_path(params)
        matrices: dict[Any, list[int]] = defaultdict(list)
        others: dict[Any, list[int]] = defaultdict(list)
        names = tuple(jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves)
        for place, (_, weights) in enumerate(leaves):
            is_matrix = weights.ndim > 1 and not set(names[place].split("/")).intersection(
                embeddings
            )
            (matrices if is_matrix else others)[weights.shape, weights.dtype].append(place)
        return cls(structure, names, *(tuple(map(tuple, x.values())) for x in (matrices, others)))

    def pack(self, tree: Params, axis: int = 0) -> Packed:
        """`tree` has the weights' names. `axis` is 1 for a stack of runs."""
        entries = self.structure.flatten_up_to(tree)

        def stacked(places: tuple[int, ...]) -> PyTree:
            return jax.tree.map(lambda *x: stack(x, axis), *(entries[place] for place in places))

        return Packed(tuple(map(stacked, self.matrices)), tuple(map(stacked, self.others)))

    def unpack(self, packed: Packed, axis: int = 0) -> Params:
        """The inverse of `pack`."""
        entries = {}
        stacks = zip(self.matrices + self.others, packed.matrices + packed.others, strict=True)
        for places, stacked in stacks:
            arrays, structure = jax.tree.flatten(stacked)
            parts = [_unstack(x, axis) for x in arrays]
            for row, place in enumerate(places):
                entries[place] = jax.tree.unflatten(structure, [part[row] for part in parts])
        return self.structure.unflatten([entries[place] for place in sorted(entries)])

    def unpack_within(self, tree: PyTree, axis: int = 0) -> PyTree:
        """Unpack every `Packed` in a tree, such as an optimiser's state."""
        return jax.tree.map(
            lambda node: self.unpack(node, axis) if _is_packed(node) else node,
            tree,
            is_leaf=_is_packed,
        )

    def pack_like(self, packed: PyTree, tree: PyTree, axis: int = 0) -> PyTree:
        """The inverse of `unpack_within`, given any tree that is packed as the result should be."""
        return jax.tree.map(
            lambda like, node: self.pack(node, axis) if _is_packed(like) else node,
            packed,
            tree,
            is_leaf=_is_packed,
        )

    def repack_within(self, tree: PyTree, source: "Packing") -> PyTree:
        """From a stack of runs as `source` packs it, which has the same shapes in the same order.

        A weight that `source` lacks gets the values of another, and must have no effect.
        """

        def reordered(places: tuple[int, ...], theirs: tuple[int, ...], entry: PyTree) -> PyTree:
            row_of = {source.names[place]: row for row, place in enumerate(theirs)}
            rows = [row_of.get(self.names[place], 0) for place in places]
            if rows == list(range(len(theirs))):
                return entry
            return jax.tree.map(lambda x: x[:, np.array(rows)], entry)

        def repacked(node: Any) -> Any:
            if not _is_packed(node):
                return node
            matrices = map(reordered, self.matrices, source.matrices, node.matrices)
            others = map(reordered, self.others, source.others, node.others)
            return Packed(tuple(matrices), tuple(others))

        return jax.tree.map(repacked, tree, is_leaf=_is_packed)


def _unstack(array: Any, axis: int) -> list[Any]:
    parts = array.__array_namespace__().split(array, array.shape[axis], axis)
    return [part.squeeze(axis) for part in parts]


def _is_packed(node: object) -> bool:
    return isinstance(node, Packed)
