"""Splitting functions on a group into their parts in each irrep."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.study import InputError

IrrepMask = Bool[Array, "irrep"]
Irreps = IrrepMask | np.ndarray | str | Iterable[str]
"""A mask over a group's irreps, a list of their names, or names in one text, as in runs.csv."""


def mask_of(group: Group, irreps: Irreps) -> IrrepMask:
    if not hasattr(irreps, "dtype") or irreps.dtype.kind in "UO":
        irreps = irreps.split() if isinstance(irreps, str) else list(irreps)
        if all(isinstance(name, str) for name in irreps):
            chosen = [group.irrep(name) for name in irreps]
            return jnp.array([irrep in chosen for irrep in group.irreps])
    mask = jnp.asarray(irreps)
    if mask.shape != (len(group.irreps),):
        raise InputError(f"Give irreps by name, or as {len(group.irreps)} booleans for {group}.")
    return mask


def ranks(group: Group) -> Float[Array, "irrep"]:
    return jnp.array([irrep.rank for irrep in group.irreps], dtype=jnp.float32)


def basis(group: Group) -> Float[Array, "n n"]:
    return jnp.asarray(group.fourier_basis, dtype=jnp.float32)


def membership(group: Group) -> Float[Array, "irrep n"]:
    """Which columns of the Fourier basis belong to which irrep."""
    counts = [irrep.rank for irrep in group.irreps]
    return jnp.asarray(np.repeat(np.eye(len(counts), dtype=np.float32), counts, axis=1))


def energy(group: Group, functions: Float[Array, "n m"]) -> Float[Array, "irrep m"]:
    """The squared norm of each column's part in each irrep."""
    return membership(group) @ (basis(group).T @ functions) ** 2


def project(group: Group, functions: Float[Array, "n m"], irreps: Array) -> Float[Array, "n m"]:
    """Keep the parts in some irreps. `irreps` is one mask, or one per column."""
    kept = membership(group).T @ jnp.asarray(irreps, jnp.float32).reshape(len(group.irreps), -1)
    return basis(group) @ (kept * (basis(group).T @ functions))


def traces(group: Group, matrix: Float[Array, "n n"]) -> Float[Array, "irrep"]:
    """The inner product of a matrix with each irrep's projector."""
    return membership(group) @ jnp.sum(basis(group) * (matrix @ basis(group)), axis=0)


def combine_projectors(group: Group, weights: Float[Array, "irrep"]) -> Float[Array, "n n"]:
    return basis(group) * (weights @ membership(group))[None] @ basis(group).T
