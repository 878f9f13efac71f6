"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam in the eigenbasis of Shampoo's factors.

It differs from its authors' code in three ways. The bases start as the identity, with no first
eigendecomposition. A refresh mixes the variance into the new basis, where theirs only reorders it.
And no matrix is too large to be preconditioned.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from repuniv_jax._core.numerics import one_matrix_at_a_time, ratio

REFRESH_EVERY = 20


class _Moments(NamedTuple):
    momentum: Float[Array, "... m n"]
    rotated_variance: Float[Array, "... m n"]
    row_factor: Float[Array, "... m m"]
    column_factor: Float[Array, "... n n"]
    row_basis: Float[Array, "... m m"]  # one eigenvector per row
    column_basis: Float[Array, "... n n"]


def scale_by_soap(beta1: float, beta2: float, eps: float) -> optax.GradientTransformationExtraArgs:
    """Precondition matrices along their last two axes.

    `update` takes the step as an argument, and leaves the bases alone: the caller applies
    `refresh` after every `REFRESH_EVERY` steps.
    """

    def start(w: Array) -> _Moments:
        rows, columns = (jnp.tile(jnp.eye(k), (*w.shape[:-2], 1, 1)) for k in w.shape[-2:])
        zeros = jnp.zeros_like
        return _Moments(zeros(w), zeros(w), zeros(rows), zeros(columns), rows, columns)

    def accumulate(gradient: Array, old: _Moments) -> _Moments:
        rotated = old.row_basis @ gradient @ old.column_basis.mT
        return old._replace(
            momentum=beta1 * old.momentum + (1 - beta1) * gradient,
            rotated_variance=beta2 * old.rotated_variance + (1 - beta2) * rotated**2,
            row_factor=beta2 * old.row_factor + (1 - beta2) * (gradient @ gradient.mT),
            column_factor=beta2 * old.column_factor + (1 - beta2) * (gradient.mT @ gradient),
        )

    def direction(moments: _Moments, count: Int[Array, ""]) -> Array:
        mean = moments.row_basis @ moments.momentum @ moments.column_basis.mT / (1 - beta1**count)
        spread = jnp.sqrt(moments.rotated_variance / (1 - beta2**count))
        return moments.row_basis.mT @ (mean / (spread + eps)) @ moments.column_basis

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        state = jax.tree.map(accumulate, updates, state)
        count = extra["step"] + 1
        return jax.tree.map(lambda x: direction(x, count), state, is_leaf=_is_moments), state

    return optax.GradientTransformationExtraArgs(lambda x: jax.tree.map(start, x), update)


def refresh(state: optax.OptState) -> optax.OptState:
    """Move the bases towards the factors' eigenvectors, wherever SOAP is in a larger state."""
    return jax.tree.map(
        lambda node: _refreshed(node) if _is_moments(node) else node, state, is_leaf=_is_moments
    )


def _is_moments(node: object) -> bool:
    return isinstance(node, _Moments)


def _refreshed(old: _Moments) -> _Moments:
    row_basis = power_step(old.row_factor, old.row_basis)
    column_basis = power_step(old.column_factor, old.column_basis)
    # Carry the variance over as if the old coordinates were independent.
    row_mix, column_mix = row_basis @ old.row_basis.mT, old.column_basis @ column_basis.mT
    variance = row_mix**2 @ old.rotated_variance @ column_mix**2
    return old._replace(rotated_variance=variance, row_basis=row_basis, column_basis=column_basis)


def power_step(factor: Float[Array, "... k k"], basis: Array) -> Float[Array, "... k k"]:
    """One step of orthogonal iteration towards the factor's eigenvectors, largest first."""
    image = basis @ factor
    order = jnp.argsort(-(image * basis).sum(-1))
    ordered = jnp.take_along_axis(image, order[..., None], axis=-2)
    return jnp.vectorize(_orthonormal_rows, signature="(k,k)->(k,k)")(ordered)


@one_matrix_at_a_time
def _orthonormal_rows(rows: Float[Array, "k k"]) -> Float[Array, "k k"]:
    # Late in training the rows are near 1e-20. A TPU's QR squares them, and they would underflow.
    return jnp.linalg.qr(ratio(rows, abs(rows).max(axis=1, keepdims=True)).T)[0].T
