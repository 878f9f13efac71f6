"""Interventions that suit any task. A *column* is one place along the inputs' second axis."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from repuniv_jax._core.networks import Replacements

Sources = Int[np.ndarray, "inputs places"]
"""For each input and each place along its second axis, the input to take that place from."""

_MOST_COLUMNS = 64


def recombined(x: Array, sources: Sources) -> tuple[Array, Replacements]:
    if x.ndim == 1:
        return x[sources[:, 0]], ()
    return x[sources, jnp.arange(x.shape[1])[None]], ()


def columns_of(x: np.ndarray) -> list[np.ndarray]:
    """The places in each column. Of very many, neighbours go together."""
    places = _places(x)
    return np.array_split(np.arange(places), min(places, _MOST_COLUMNS))


def shuffling(x: np.ndarray) -> Sources:
    """Each place comes from another input."""
    random = np.random.default_rng(0)
    return np.stack([random.permutation(len(x)) for _ in range(_places(x))], axis=1)


def redrawing(x: np.ndarray, times: int) -> list[tuple[Int[np.ndarray, "inputs"], Sources]]:
    """Passes in which each input has one column redrawn, until each has been so many `times`.

    Beside a pass's sources is the column that it redraws in each input.
    """
    columns = columns_of(x)
    column_of_place = np.repeat(np.arange(len(columns)), [len(places) for places in columns])
    own = np.arange(len(x))
    passes = []
    for turn in range(math.ceil(len(columns) * times / len(x))):
        redrawn = (own + turn) % len(columns)
        is_redrawn = np.equal.outer(redrawn, column_of_place)
        passes.append((redrawn, np.where(is_redrawn, np.roll(own, 1)[:, None], own[:, None])))
    return passes


def _places(x: np.ndarray) -> int:
    return math.prod(x.shape[1:2])
