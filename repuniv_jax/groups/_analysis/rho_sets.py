"""The rho-set description of an MLP's neurons (Wu, Jaburi, Drori and Gross, arXiv 2410.07476).

A circuit has an irrep rho, a unit vector x, and an orbit B of unit vectors. It has a neuron for
each p and q in B, whose inputs and output are

    u(a) = p' rho(a) x        v(b) = -x' rho(b) q        w(c) = -p' rho(c) q

So a neuron's Fourier blocks are U = p x', V = -x q' and W = UV, each times a positive number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.subgroups import Subgroups, subgroups
from repuniv_jax.groups._analysis.applicability import why_no_circuits
from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES, is_circuit
from repuniv_jax.groups._analysis.pairs import neuron_means
from repuniv_jax.groups._model.view import neuron_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Params, compute, ratio

Weights = Float[np.ndarray, "3 n neurons"]
"""Each neuron's u, v and w."""
Vectors = Float[np.ndarray, "vectors d"]

_LEAST_PURITY = 0.95  # an irrep's share of u, for a neuron to belong to it
_NEAR = 0.3  # the distance within which two unit vectors count as the same
_LEAST_VARIANCE = 1e-4  # of the liveliest neuron's, so that a dying neuron fills no cell
_ORBITS_TRIED = 8


class _Blocks(NamedTuple):
    """What each neuron's three Fourier blocks in one irrep say."""

    p: Vectors
    x: Vectors
    q: Vectors
    rank_one: Float[np.ndarray, "neurons"]
    alignment: Float[np.ndarray, "neurons"]


def rho_set_circuits(task: GroupSettings, params: Params) -> pd.DataFrame:
    """Fit the rho-set description to a one-layer MLP. It runs on the host, so it is not for `vmap`.

    Args:
        task: The network's task, which holds its settings.
        params: One network's weights.

    Returns:
        A row for each irrep and class of subgroups that has neurons, as in circuits.csv.
    """
    if reason := why_no_circuits(task):
        raise InputError(f"Rho-set circuits cannot be fitted: {reason}.")
    table = fit_circuits(task.group, *compute(_weights_and_variance, task, params))
    return table.assign(is_circuit=is_circuit(table))


def fit_circuits(
    group: Group, weights: Weights, variance: Float[np.ndarray, "neurons"]
) -> pd.DataFrame:
    """`variance` is that of each neuron's activation, by which its part in a mean is weighed."""
    rows = _circuits(group, weights, variance) if np.isfinite(weights).all() else []
    return pd.DataFrame(rows, columns=["irrep", "subgroup", *CIRCUIT_MEASURES])


def by_chance(group: Group, irrep: str, weights: Weights) -> tuple[float, float]:
    """The mean rank-one share and alignment of all neurons in an irrep, whether theirs or not."""
    blocks = _blocks(irrep_matrices(group, irrep), weights)
    return blocks.rank_one.mean(), blocks.alignment.mean()


def _weights_and_variance(task: GroupSettings, params: Params) -> tuple[Array, Array]:
    return neuron_weights(task, params), neuron_means(task, params).variance


def _circuits(group: Group, weights: Weights, variance: np.ndarray) -> Iterator[tuple]:
    found = subgroups(group)
    assert found is not None
    u, v = weights[:2].astype(float)
    u += (v.mean(0) - u.mean(0)) / 2  # only the sum of their constants means anything
    energies = np.split(
        (group.fourier_basis.T @ u) ** 2, np.cumsum([irrep.rank for irrep in group.irreps])[:-1]
    )
    is_alive = variance > _LEAST_VARIANCE * variance.max()
    for irrep, energy in zip(group.irreps[1:], energies[1:], strict=True):
        members = is_alive & (energy.sum(0) > _LEAST_PURITY * np.sum(u**2, axis=0))
        if irrep.indicator != 1 or not members.any():
            continue
        strongest_first = np.flatnonzero(members)[np.argsort(-variance[members])]
        rho = irrep_matrices(group, irrep.name)
        blocks = _blocks(rho, weights[..., strongest_first])
        stabilisers = _stabilisers(found, rho, blocks.p)
        classes = found.conjugacy_class[stabilisers]
        for index in np.unique(classes):
            rows = classes == index
            own = _Blocks(*(values[rows] for values in blocks))
            shares = variance[strongest_first[rows]] / variance.sum()
            fixing = found.members[stabilisers[rows]]
            orbit_size = group.order // fixing[0].sum()
            fill = _most_cells_filled(rho, own, fixing) / orbit_size**2
            means = (np.average(x, weights=shares) for x in (own.rank_one, own.alignment))
            name = found.class_names[index]
            yield irrep.name, name, rows.sum(), shares.sum(), orbit_size, fill, *means


def _blocks(rho: Float[np.ndarray, "n d d"], weights: Weights) -> _Blocks:
    U, V, W = np.tensordot(np.nan_to_num(weights), rho, axes=(1, 0))
    left, sizes, right = np.linalg.svd(np.stack([U, V]))
    p, x = left[0, :, :, 0], right[0, :, 0]
    q = _unit(-np.einsum("mi,mij->mj", x, V))
    rank_one = ratio(sizes[..., 0] ** 2, np.sum(sizes**2, axis=-1)).mean(0)
    product, output = (_unit(block.reshape(len(U), -1)) for block in (U @ V, W))
    return _Blocks(p, x, q, rank_one, np.sum(product * output, axis=1))


def _stabilisers(found: Subgroups, rho: np.ndarray, p: Vectors) -> Int[np.ndarray, "neurons"]:
    """For each p, the largest subgroup that hardly moves it; of several, the stillest."""
    moved = np.linalg.norm(rho @ p.T - p.T, axis=1)
    members = found.members.astype(float)
    merit = members.sum(1, keepdims=True) - members @ moved / len(rho)
    return np.where(members @ (moved >= _NEAR) == 0, merit, -np.inf).argmax(0)


def _most_cells_filled(rho: np.ndarray, own: _Blocks, fixing: np.ndarray) -> int:
    """A subgroup may fix many orbits, so those of the strongest neurons are tried in turn."""
    filled = []
    for p, members in zip(own.p[:_ORBITS_TRIED], fixing, strict=False):
        # Averaging over the stabiliser closes the orbit.
        points = rho @ _unit(rho[members].mean(0) @ p)
        is_first = np.argmax(points @ points.T > 1 - 1e-9, axis=1) == np.arange(len(points))
        filled.append(_cells_filled(points[is_first], own))
    return max(filled)


def _cells_filled(orbit: Vectors, own: _Blocks) -> int:
    """Negating p, x and q together changes nothing. The orbit settles the sign, or else x does."""
    preferred = np.where(own.x @ own.x[0] < 0, -1, 1)
    sign = np.where(_places(orbit, own.p * preferred[:, None]) >= 0, preferred, -preferred)
    rows, columns = (_places(orbit, vectors * sign[:, None]) for vectors in (own.p, own.q))
    is_placed = (rows >= 0) & (columns >= 0) & (own.alignment > 0)
    return len(set(zip(rows[is_placed], columns[is_placed], strict=True)))


def _places(orbit: Vectors, vectors: Vectors) -> Int[np.ndarray, "vectors"]:
    """Each vector's nearest point of the orbit, or -1 if none is near."""
    cosines = vectors @ orbit.T
    return np.where(cosines.max(1) > 1 - _NEAR**2 / 2, cosines.argmax(1), -1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return ratio(vectors, np.linalg.norm(vectors, axis=-1, keepdims=True))
