"""Where in the residual stream each quantity can be read off linearly."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.study import Params, full_precision, one_matrix_at_a_time, ratio, sum_over_blocks
from repuniv_jax.subleq._analysis.quantities import QUANTITIES, quantities, separated_states
from repuniv_jax.subleq._analysis.roles import source_positions
from repuniv_jax.subleq._model.network import Batch, chunk_size, run_hooked_network, stream_names
from repuniv_jax.subleq._settings import SubleqSettings

_FOLDS, _STATES_IN_A_FOLD = 5, 1024
_RIDGE = 1e-4  # on coordinates of unit variance; enough for a solve in float32


@full_precision
def linear_probes(task: SubleqSettings, params: Params) -> Float[Array, "quantity depth source"]:
    """Fit a linear probe for each quantity, at each depth and position.

    Probes are fitted on 4,096 random states, and scored on 1,024 others.

    Args:
        task: The network's task, which holds its settings.
        params: One network's weights.

    Returns:
        The held-out R^2, by `QUANTITIES`, depth and `source_names`. Depth 0 is the embeddings, and
        depth k is the residual stream after k blocks.
    """
    machine = task.machine
    size = 2 ** (chunk_size(machine).bit_length() - 1)  # so that it divides a fold
    states = separated_states(machine, jax.random.key(3), _FOLDS * _STATES_IN_A_FOLD)

    def products(chunk: Batch) -> Float[Array, "depth source k k"]:
        """Of every two columns, where the stream's coordinates are followed by the quantities."""
        _, cache = run_hooked_network(task, params, chunk)
        streams = jnp.stack([cache[name] for name in stream_names(task)])
        at = source_positions(machine, chunk)[None, :, :, None]
        features = jnp.take_along_axis(streams, at, axis=2)
        wanted = quantities(machine, chunk)[None, :, None].astype(features.dtype)
        wanted = jnp.broadcast_to(wanted, (*features.shape[:-1], len(QUANTITIES)))
        columns = jnp.concatenate([features, wanted], axis=-1).transpose(0, 2, 1, 3)
        columns -= columns.mean(axis=2, keepdims=True)  # in place of an intercept
        return columns.mT @ columns

    folds = states.reshape(_FOLDS, -1, size, machine.positions)
    by_fold = jax.lax.map(lambda chunks: sum_over_blocks(products, chunks), folds)
    probes = jnp.vectorize(_least_squares, signature="(k,k)->(d,q)")(by_fold[1:].sum(axis=0))
    return jnp.moveaxis(_r_squared(probes, by_fold[0]), -1, 0)


@one_matrix_at_a_time
def _least_squares(products: Float[Array, "k k"]) -> Float[Array, "d_model quantity"]:
    width = len(products) - len(QUANTITIES)
    spread = jnp.sqrt(jnp.diagonal(products)[:width, None])
    correlations = ratio(products[:width, :width], spread * spread.T)
    targets = ratio(products[:width, width:], spread)
    return ratio(jnp.linalg.solve(correlations + _RIDGE * jnp.eye(width), targets), spread)


def _r_squared(
    probes: Float[Array, "... d_model quantity"], products: Float[Array, "... k k"]
) -> Float[Array, "... quantity"]:
    width = probes.shape[-2]
    own, shared = products[..., :width, :width], products[..., :width, width:]
    explained = jnp.sum(probes * (2 * shared - own @ probes), axis=-2)
    return explained / jnp.diagonal(products, axis1=-2, axis2=-1)[..., width:]
