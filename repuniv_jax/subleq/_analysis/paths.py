"""Straight lines between two networks' weights."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.study import Params, interpolate, ratio
from repuniv_jax.subleq._model.network import Batch, step_accuracy
from repuniv_jax.subleq._settings import RESCALING, SubleqSettings

FRACTIONS = (0, 0.01, 0.05, *(k / 10 for k in range(1, 10)), 0.95, 0.99, 1)


def interpolation_curve(
    task: SubleqSettings,
    start: Params,
    end: Params,
    states: Batch,
    fractions: tuple[float, ...] = FRACTIONS,
) -> Float[Array, "fraction"]:
    """The step accuracy at fractions of the way from `start` to `end`."""
    return jax.lax.map(
        lambda fraction: step_accuracy(task, interpolate(start, end, fraction), states),
        jnp.array(fractions, dtype=jnp.float32),
    )


def rescaled_copy(task: SubleqSettings, params: Params) -> Params:
    """A network, or a stack, with the same function and the same mechanism at another scale."""
    k = RESCALING
    factors = {"W_Q": k, "b_Q": k, "W_K": 1 / k, "b_K": 1 / k, "W_V": k, "b_V": k, "W_O": 1 / k}
    if degree := {"relu": 1, "square": 2}.get(task.activation):  # GELU changes shape with scale
        factors |= {"W_in": k, "b_in": k, "W_out": k**-degree}
    return jax.tree.map_with_path(lambda path, x: factors.get(path[-1].key, 1) * x, params)


def match_norms(params: Params, like: Params) -> Params:
    """Rescale each array to the norm of its counterpart in `like`. Arrays of zeros stay so."""
    return jax.tree.map(lambda x, y: ratio(x * _norm(y), _norm(x)), params, like)


def _norm(array: Array) -> Float[Array, ""]:
    return (array**2).sum() ** 0.5
