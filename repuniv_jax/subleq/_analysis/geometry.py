"""How attention keys overlap. What takes keys works in NumPy or in JAX."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.study import Params, full_precision, ratio
from repuniv_jax.subleq._settings import SubleqSettings

Keys = Float[Array, "*heads positions d_head"]


@full_precision
def position_keys(task: SubleqSettings, params: Params) -> Float[Array, "layer head positions d"]:
    """Each head's keys for the position embedding alone, uncentred."""
    W_K = jnp.stack([params[f"block{layer}"]["W_K"] for layer in range(task.n_layers)])
    by_head = W_K.reshape(task.n_layers, task.d_model, task.n_heads, task.d_head)
    return jnp.einsum("pd,ldhe->lhpe", params["W_pos"], by_head)


@full_precision
def key_overlap(keys: Keys) -> Float[Array, "*heads positions positions"]:
    """The cosine between the keys of every two positions. A zero key has cosine 0."""
    unit = ratio(keys, (keys**2).sum(-1, keepdims=True) ** 0.5)
    return unit @ unit.mT


def head_k_off(keys: Keys) -> Float[Array, "*heads"]:
    """The mean absolute overlap of two different positions.

    It is NaN for a head without positional keys: one with fewer than two that are not zero.
    """
    is_positional = (keys != 0).any(-1).sum(-1) > 1
    where = keys.__array_namespace__().where
    return where(is_positional, mean_off_diagonal(key_overlap(keys)), np.nan)


def k_off(task: SubleqSettings, params: Params) -> Float[Array, ""]:
    """The post's measure: `head_k_off` of the position keys, averaged over heads."""
    return jnp.nanmean(head_k_off(position_keys(task, params)))


def mean_off_diagonal(overlap: Float[Array, "*heads n n"]) -> Float[Array, "*heads"]:
    n = overlap.shape[-1]
    return (abs(overlap) * ~np.eye(n, dtype=bool)).sum((-2, -1)) / (n * (n - 1))


def welch_bound(keys: int, dimensions: int) -> float:
    """The least that the largest overlap among so many keys can be."""
    return math.sqrt(max(0, keys - dimensions) / (dimensions * (keys - 1)))


def random_key_level(dimensions: int) -> float:
    """The expected absolute cosine between two random directions."""
    halves = math.lgamma(dimensions / 2) - math.lgamma((dimensions + 1) / 2)
    return math.exp(halves) / math.sqrt(math.pi)
