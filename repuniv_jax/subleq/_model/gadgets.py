"""The parts from which a network is built by hand, each with the reason why it is exact.

A `Sum` is a linear function of named residual slots, such as `{"a": 1, "one": 1}`. Every
value that matters is an integer below 2^24, which float32 adds and multiplies exactly. With
narrower `Margins` than the default, attention leaks a little.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from repuniv_jax.study import Params

Sum = Mapping[str, float]


class Margins(NamedTuple):
    # exp(-128) is 0 in float32, so a lead of 128 in the scores makes attention exactly one-hot.
    sharpness: int = 128
    gate: int = 2**18  # larger than any value that passes through a gate


class BlockBuilder:
    """Fills one block's zeroed weights, handing out its heads and neurons in turn."""

    def __init__(
        self, weights: Params, slots: Sequence[str], d_head: int, margins: Margins
    ) -> None:
        self._weights, self._slots, self._d_head = weights, slots, d_head
        self._sharpness, self._gate = margins
        self._heads = self._neurons = 0

    def fetch(self, target: Sum, into: str) -> None:
        """At position 0, copy the value at the position `target`.

        The key (-i^2, 2i) against the query (1, t) scores t^2 - (i - t)^2 at position i. The
        first term is the same everywhere, so position t leads all others by at least 1.
        Other positions aim far past the end, so that they read nothing of meaning.
        """
        aim = plus(target, {"one": self._gate, "is_pc": -self._gate})
        query = [{"one": self._sharpness}, scaled(aim, self._sharpness)]
        self._head(query, [{"position_sq": -1}, {"position": 2}], {into: {"value": 1}})

    def broadcast(self, copies: Mapping[str, Sum]) -> None:
        """Copy sums from position 0 to every position. Only it has a key that is not zero."""
        self._head([{"one": self._sharpness}], [{"is_pc": 1}], copies)

    def ramp(self, x: Sum, into: Sum) -> None:
        """One neuron: add relu(x) to slots, with the given weights."""
        self._weights["W_in"][:, self._neurons] = self._vector(x)
        self._weights["W_out"][self._neurons] = self._vector(into)
        self._neurons += 1

    def is_positive(self, x: Sum, into: str) -> None:
        """For an integer x, relu(x) - relu(x - 1) is 1 if x > 0, and else 0."""
        self.ramp(x, {into: 1})
        self.ramp(plus(x, {"one": -1}), {into: -1})

    def is_zero(self, x: Sum, into: str) -> None:
        """The second difference of a ramp is 1 at its corner, and 0 at every other integer."""
        for shift, weight in ((1, 1), (0, -2), (-1, 1)):
            self.ramp(plus(x, {"one": shift}), {into: weight})

    def add_if(self, condition: Sum, x: Sum, into: str) -> None:
        """Add x where the condition is 1, and nothing where it is at most 0.

        With h = gate (condition - 1), relu(x + h) - relu(-x + h) is x when h is 0, and
        both ramps are off when h is -gate or less.
        """
        shut = scaled(plus(condition, {"one": -1}), self._gate)
        for sign in (1, -1):
            self.ramp(plus(scaled(x, sign), shut), {into: sign})

    def _head(self, query: Sequence[Sum], key: Sequence[Sum], copies: Mapping[str, Sum]) -> None:
        first, weights = self._heads * self._d_head, self._weights
        for column, (q, k) in enumerate(zip(query, key, strict=True), start=first):
            weights["W_Q"][:, column] = self._vector(q) * self._d_head**0.5  # undoes the scaling
            weights["W_K"][:, column] = self._vector(k)
        for column, (into, source) in enumerate(copies.items(), start=first):
            weights["W_V"][:, column] = self._vector(source)
            weights["W_O"][column] = self._vector({into: 1})
        self._heads += 1

    def _vector(self, x: Sum) -> Float[np.ndarray, "d_model"]:
        vector = np.zeros(len(self._weights["W_in"]))
        vector[[self._slots.index(slot) for slot in x]] = list(x.values())
        return vector


def plus(x: Sum, y: Sum) -> Sum:
    return {slot: x.get(slot, 0) + y.get(slot, 0) for slot in {*x, *y}}


def scaled(x: Sum, factor: float) -> Sum:
    return {slot: factor * weight for slot, weight in x.items()}
