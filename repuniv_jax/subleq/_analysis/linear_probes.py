"""Where in the residual stream each quantity can be read off linearly."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.study import Params, full_precision, one_matrix_at_a_time, ratio, sum_over_blocks
from repuniv_jax.subleq._analysis.quantities import QUANTITIES, quantities, separated_states
from repuniv_jax.subleq._analysis.roles import source_positions
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.network import chunk_size, run_hooked_network, stream_names
from repuniv_jax.subleq._settings import SubleqSettings

_FOLDS, _STATES_IN_A_FOLD = 5, 1024
_RIDGE = 1e-4  # on coordinates of unit variance; enough for a solve in float32

Products = Float[Array, "2 depth source k k"]
"""On the fitted and on the held-out states, the products of every two columns. Those are the
stream's coordinates, and then the quantities."""


class Folds(NamedTuple):
    states: Int[Array, "fold chunk batch positions"]
    sources: Int[Array, "fold chunk batch source"]
    wanted: Int[Array, "fold chunk batch quantity"]


@full_precision
def linear_probes(task: SubleqSettings, params: Params) -> Float[Array, "quantity depth source"]:
    """The held-out R^2 of a linear probe for each quantity, at each depth and position.

    Probes are fitted on 4,096 random states, and scored on 1,024 others. The axes follow
    `QUANTITIES`, depth and `source_names`. Depth 0 is the embeddings, and depth k is the residual
    stream after k blocks.
    """
    products = products_on(task, params, states_for_probes(task.machine))
    solve = one_matrix_at_a_time(_least_squares)
    return held_out_r_squared(products, jnp.vectorize(solve, signature="(k,k)->(d,q)"))


def states_for_probes(machine: Machine) -> Folds:
    size = 2 ** (min(64, chunk_size(machine)).bit_length() - 1)  # so that it divides a fold
    states = separated_states(machine, jax.random.key(3), _FOLDS * _STATES_IN_A_FOLD)
    flat = states, source_positions(machine, states), quantities(machine, states)
    return Folds(*(x.reshape(_FOLDS, -1, size, x.shape[-1]) for x in flat))


def products_on(task: SubleqSettings, params: Params, folds: Folds) -> Products:
    def products(chunk: Folds) -> Float[Array, "depth source k k"]:
        _, cache = run_hooked_network(task, params, chunk.states)
        streams = jnp.stack([cache[name] for name in stream_names(task)])
        features = jnp.take_along_axis(streams, chunk.sources[None, :, :, None], axis=2)
        wanted = chunk.wanted[None, :, None].astype(features.dtype)
        wanted = jnp.broadcast_to(wanted, (*features.shape[:-1], len(QUANTITIES)))
        columns = jnp.concatenate([features, wanted], axis=-1).transpose(0, 2, 1, 3)
        columns -= columns.mean(axis=2, keepdims=True)  # in place of an intercept
        return columns.mT @ columns

    by_fold = jax.lax.map(lambda chunks: sum_over_blocks(products, chunks), folds)
    return jnp.stack([by_fold[1:].sum(axis=0), by_fold[0]])


def held_out_r_squared(
    products: Products, fit: Callable | None = None
) -> Float[Array, "quantity depth source"]:
    """In NumPy or JAX."""
    fitted, held_out = products
    return _r_squared((fit or _least_squares)(fitted), held_out).transpose(2, 0, 1)


def _least_squares(products: Float[Array, "... k k"]) -> Float[Array, "... d_model quantity"]:
    width = products.shape[-1] - len(QUANTITIES)
    spread = products.diagonal(0, -2, -1)[..., :width, None] ** 0.5
    correlations = ratio(products[..., :width, :width], spread * spread.mT)
    targets = ratio(products[..., :width, width:], spread)
    solve = products.__array_namespace__().linalg.solve
    return ratio(solve(correlations + _RIDGE * np.eye(width, dtype="float32"), targets), spread)


def _r_squared(
    probes: Float[Array, "... d_model quantity"], products: Float[Array, "... k k"]
) -> Float[Array, "... quantity"]:
    width = probes.shape[-2]
    own, shared = products[..., :width, :width], products[..., :width, width:]
    explained = (probes * (2 * shared - own @ probes)).sum(axis=-2)
    return explained / products.diagonal(0, -2, -1)[..., width:]
