"""Statistics of a matrix that says how alike every two runs are."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from repuniv_jax._core.errors import InputError
from repuniv_jax.stats._checks import as_pairs
from repuniv_jax.stats._intervals import Estimate, student

_LEVEL = 0.01
_SIMULATIONS = 1000
_MOST_FAMILIES, _LEAST_SHARE_IN_FAMILIES = 8, 0.8
_MOST_ALIKE_ACROSS, _NEGLIGIBLE = 0.9, 0.01


def mean_of_pairs(pairs: ArrayLike, most: float | None = 1) -> Estimate:
    """The mean of a symmetric matrix off its diagonal, with a 95% interval over runs.

    Pairs share runs, so the interval is the jackknife's, from leaving out one run at a time. It is
    taken on the logarithm of the distance to `most`, since similarities crowd towards that. For a
    difference of two matrices, give `most=None`. Runs whose row is all NaN are left out.

    Example:
        >>> round(mean_of_pairs([[1, 0.8, 0.7], [0.8, 1, 0.9], [0.7, 0.9, 1]]).value, 2)
        0.8
    """
    matrix = as_pairs(pairs)
    np.fill_diagonal(matrix, np.nan)
    mean, error, freedom = jackknife_of_pairs(matrix)
    if most is not None and (matrix > most + _NEGLIGIBLE).any():
        most = None  # they are no similarities, but distances perhaps
    if np.isnan(error):
        return Estimate(mean, np.nan, np.nan)
    if most is None:
        return student(mean, error, freedom)
    edge = most + _NEGLIGIBLE  # else rounding noise near `most` would count as a wide spread
    _, near, far = student(np.log(edge - mean), error / (edge - mean), freedom)
    return Estimate(
        min(mean, most),
        max(min(-most, np.nanmin(matrix)), edge - np.exp(far).item()),
        min(most, edge - np.exp(near).item()),
    )


def jackknife_of_pairs(pairs: ArrayLike) -> tuple[float, float, int]:
    """Their mean, its standard error, and its degrees of freedom."""
    matrix = np.array(pairs, dtype=float)
    np.fill_diagonal(matrix, np.nan)
    counts, sums = np.isfinite(matrix).sum(axis=1), np.nansum(matrix, axis=1)
    counts, sums = counts[counts > 0], sums[counts > 0]
    if not len(counts):
        return np.nan, np.nan, 0
    mean, freedom = float(sums.sum() / counts.sum()), len(counts) - 1
    if len(counts) < 3 or counts.sum() == 2 * counts.max():
        return mean, np.nan, freedom
    without_one = (sums.sum() - 2 * sums) / (counts.sum() - 2 * counts)
    return mean, float(np.sqrt(freedom * without_one.var())), freedom


class Families(NamedTuple):
    """Runs that fall into separate groups.

    Attributes:
        labels: Each run's family, from 0 for the largest. A run that is like no other has -1.
        p: The chance of so clear a gap, if the runs were spread evenly along one line.
    """

    labels: Int[np.ndarray, "runs"]
    p: float


def families(pairs: ArrayLike) -> Families | None:
    """Split runs into families by their similarities, or return None if there are no clear ones.

    Runs are linked to their nearest neighbours. Families are clear if the shortest link between
    them is much longer than any within. The null is runs that are spread evenly along a line, where
    such gaps arise most easily, and the level is 1%. It takes about four runs in each family.

    Example:
        >>> families(np.kron(np.eye(2), np.ones((4, 4)))).labels.tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
    """
    matrix = as_pairs(pairs)
    others = matrix[~np.eye(len(matrix), dtype=bool)]
    are_distances = others.any() and (matrix.diagonal() == 0).all() and (others >= 0).all()
    if are_distances or not (others <= 1 + _NEGLIGIBLE).all():
        raise InputError(
            "families takes similarities with no gaps, where 1 means identical. From distances d, "
            "give 1 - d / d.max()."
        )
    if len(matrix) < 4:
        return None
    distances = np.sqrt(np.maximum(1 - squareform(matrix, checks=False), _NEGLIGIBLE))
    gap, labels = _clearest_split(distances, shortest=np.sqrt(1 - _MOST_ALIKE_ACROSS))
    if gap <= 1:
        return None
    p = (1 + np.sum(_gaps_by_chance(len(matrix)) >= gap)) / (1 + _SIMULATIONS)
    return Families(labels, float(p)) if p <= _LEVEL else None


def _clearest_split(
    distances: Float[np.ndarray, "pairs"], shortest: float = 0
) -> tuple[float, Int[np.ndarray, "runs"]]:
    """The largest ratio of the shortest link that is cut to the longest that is kept."""
    tree = hierarchy.linkage(distances, "single")
    links, runs = tree[:, 2], len(tree) + 1
    for kept in np.argsort(links[:-1] / links[1:], kind="stable"):
        if links[kept + 1] < shortest or runs - kept > 2 * _MOST_FAMILIES:
            continue
        clusters = hierarchy.fcluster(tree, links[kept], "distance")
        sizes = np.bincount(clusters)
        largest = [x for x in dict.fromkeys(clusters) if sizes[x] > 1]
        largest.sort(key=lambda x: -sizes[x])
        is_a_split = 1 < len(largest) <= _MOST_FAMILIES
        if is_a_split and sizes[largest].sum() >= _LEAST_SHARE_IN_FAMILIES * runs:
            labels = [largest.index(x) if x in largest else -1 for x in clusters]
            return links[kept + 1] / links[kept], np.array(labels)
    return 1, np.zeros(runs, int)


@functools.cache
def _gaps_by_chance(runs: int) -> Float[np.ndarray, "simulations"]:
    lines = np.random.default_rng(0).random((_SIMULATIONS, runs))
    first, second = np.triu_indices(runs, 1)
    return np.array([_clearest_split(np.abs(x[first] - x[second]))[0] for x in lines])
