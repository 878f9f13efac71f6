"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam in the eigenbasis of Shampoo's factors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float, Int

from repuniv_jax._numerics import on_cpu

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

    `update` takes the step as an argument. A count in the state would be batched by vmap,
    which would turn the occasional refresh of the bases into one at every step.
    """

    def init(params: Any) -> list[_Moments]:
        def start(w: Array) -> _Moments:
            rows, columns = (jnp.tile(jnp.eye(k), (*w.shape[:-2], 1, 1)) for k in w.shape[-2:])
            return _Moments(0 * w, 0 * w, 0 * rows, 0 * columns, rows, columns)

        return [start(w) for w in jax.tree.leaves(params)]

    @jax.jit  # so that matrices of one shape are traced once
    def accumulate(old: _Moments, gradient: Array) -> _Moments:
        rotated = old.row_basis @ gradient @ old.column_basis.mT
        return old._replace(
            momentum=beta1 * old.momentum + (1 - beta1) * gradient,
            rotated_variance=beta2 * old.rotated_variance + (1 - beta2) * rotated**2,
            row_factor=beta2 * old.row_factor + (1 - beta2) * gradient @ gradient.mT,
            column_factor=beta2 * old.column_factor + (1 - beta2) * gradient.mT @ gradient,
        )

    @jax.jit
    def direction(moments: _Moments, count: Int[Array, ""]) -> Array:
        mean = moments.row_basis @ moments.momentum @ moments.column_basis.mT / (1 - beta1**count)
        spread = jnp.sqrt(moments.rotated_variance / (1 - beta2**count))
        return moments.row_basis.mT @ (mean / (spread + eps)) @ moments.column_basis

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        gradients, structure = jax.tree.flatten(updates)
        moments = [accumulate(*pair) for pair in zip(state, gradients, strict=True)]
        directions = [direction(each, extra["step"] + 1) for each in moments]
        is_due = extra["step"] % REFRESH_EVERY == 0
        moments = jax.lax.cond(
            is_due, lambda: [_refresh(each) for each in moments], lambda: moments
        )
        return jax.tree.unflatten(structure, directions), moments

    return optax.GradientTransformationExtraArgs(init, update)


@jax.jit
def _refresh(old: _Moments) -> _Moments:
    row_basis = _power_step(old.row_factor, old.row_basis)
    column_basis = _power_step(old.column_factor, old.column_basis)
    # Carry the variance over as if the old coordinates were independent.
    row_mix, column_mix = row_basis @ old.row_basis.mT, old.column_basis @ column_basis.mT
    variance = row_mix**2 @ old.rotated_variance @ column_mix**2
    return old._replace(rotated_variance=variance, row_basis=row_basis, column_basis=column_basis)


def _power_step(factor: Float[Array, "... k k"], basis: Array) -> Float[Array, "... k k"]:
    """One step of orthogonal iteration towards the factor's eigenvectors, largest first."""
    image = basis @ factor
    order = jnp.argsort(-(image * basis).sum(-1))
    # LAPACK shares a batch among the CPU's threads and waits for them. When each is busy with a
    # run of its own, that deadlocks.
    orthonormalise = sequential_vmap(_orthonormal_rows) if on_cpu() else _orthonormal_rows
    ordered = jnp.take_along_axis(image, order[..., None], axis=-2)
    return jnp.vectorize(orthonormalise, signature="(k,k)->(k,k)")(ordered)


def _orthonormal_rows(rows: Float[Array, "k k"]) -> Float[Array, "k k"]:
    return jnp.linalg.qr(rows.T)[0].T
