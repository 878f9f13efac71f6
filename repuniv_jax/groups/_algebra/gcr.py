"""The GCR algorithm itself: group composition through representation matrices."""

import functools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from repuniv_jax.groups._algebra.group import Group


@functools.lru_cache(maxsize=64)
def irrep_matrices(group: Group, irrep: str) -> Float[np.ndarray, "n d d"]:
    """Real orthogonal matrices with `rho[a] @ rho[b] == rho[ab]`, in an arbitrary basis.

    The group acts on the irrep's functions by left translation. A random symmetric mix of
    right translations commutes with that, so each of its eigenspaces is one copy of the irrep.

    Example:
        >>> from repuniv_jax.groups import make_group
        >>> irrep_matrices(make_group("S4"), "standard").shape
        (24, 3, 3)
    """
    chosen = group.irrep(irrep)
    start = sum(earlier.rank for earlier in group.irreps[: group.irreps.index(chosen)])
    functions = group.fourier_basis[:, start : start + chosen.rank]
    left_quotients = group.table[group.inverse]
    weights = np.random.default_rng(0).normal(size=group.order)
    commuting = (weights + weights[group.inverse])[left_quotients]
    copy = functions @ np.linalg.eigh(functions.T @ commuting @ functions)[1][:, : chosen.dimension]
    matrices = np.stack([copy.T @ copy[moved] for moved in left_quotients])
    matrices.flags.writeable = False
    return matrices


def gcr_logits(
    group: Group,
    weights: Mapping[str, float],
    a: Int[np.ndarray, "*batch"],
    b: Int[np.ndarray, "*batch"],
) -> Float[np.ndarray, "*batch n"]:
    """For every c, the sum over irreps of `weights[name] * trace(rho(a) rho(b) rho(c)^-1)`."""
    logits = np.zeros((*np.broadcast_shapes(np.shape(a), np.shape(b)), group.order))
    for irrep, weight in weights.items():
        rho = irrep_matrices(group, irrep)
        logits += weight * np.tensordot(rho[a] @ rho[b], rho, axes=((-2, -1), (1, 2)))
    return logits
