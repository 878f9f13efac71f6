"""Two-sided permutation tests: exact for few runs, and by seeded draws for many.

SciPy's own refuses a group of one run.
"""

import functools
import itertools
import math

import numpy as np
from jaxtyping import Bool, Float

_MOST_ARRANGEMENTS = 19_999
_MOST_CELLS = 4_000_000  # of the table of arrangements, for sweeps of thousands of runs


def regrouping_p(scores: Float[np.ndarray, "runs"], first_size: int) -> float:
    """How often a random group's mean score is as far from the rest's as the first group's is."""
    centred = scores - scores.mean()
    return _share_as_extreme(_regroupings(len(scores), first_size) @ centred)


def sign_flipping_p(differences: Float[np.ndarray, "pairs"]) -> float:
    """How often swapping within pairs gives as large a mean difference."""
    return _share_as_extreme(_signs(len(differences)) @ differences)


def smallest_p(first_size: int, second_size: int, paired: bool) -> float:
    """What these tests give for two groups that do not overlap at all."""
    if paired:
        return 2 / 2**first_size
    return (1 + (first_size == second_size)) / math.comb(first_size + second_size, first_size)


def _share_as_extreme(statistics: Float[np.ndarray, "arrangements"]) -> float:
    """The observed arrangement is the first."""
    sizes = np.abs(statistics)
    return float(np.mean(sizes >= sizes[0] - 1e-9 * sizes.max()))


@functools.lru_cache(maxsize=8)
def _regroupings(runs: int, chosen: int) -> Bool[np.ndarray, "arrangements runs"]:
    observed = np.arange(runs) < chosen
    if math.comb(runs, chosen) > _draws(runs):
        drawn = np.random.default_rng(0).permuted(np.tile(observed, (_draws(runs), 1)), axis=1)
        return np.vstack([observed, drawn])
    members = np.array(list(itertools.combinations(range(runs), chosen)))
    arrangements = np.zeros((len(members), runs), dtype=bool)
    np.put_along_axis(arrangements, members, True, axis=1)
    return arrangements


@functools.lru_cache(maxsize=8)
def _signs(pairs: int) -> Float[np.ndarray, "arrangements pairs"]:
    if 2**pairs > _draws(pairs):
        drawn = np.random.default_rng(0).choice([1.0, -1.0], (_draws(pairs), pairs))
        return np.vstack([np.ones(pairs), drawn])
    return np.array(list(itertools.product([1.0, -1.0], repeat=pairs)))


def _draws(runs: int) -> int:
    return min(_MOST_ARRANGEMENTS, max(1_999, _MOST_CELLS // runs))
