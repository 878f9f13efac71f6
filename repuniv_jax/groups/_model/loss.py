"""The training loss, taken in blocks of pairs that stay in cache."""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from repuniv_jax.groups._model.folded import Folded, fold
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Params, cross_entropy, on_cpu, sum_over_blocks

Examples = Int[Array, "3 pairs"]
"""Rows a, b and the answer."""
Block = tuple[Int[Array, "3 rows"], Float[Array, "rows"]]
"""Some examples, and the weight of each in the mean."""

_CPU_ROWS_PER_ELEMENT = 4  # enough that adding each block's n-row gradient tables costs little
_CPU_MIN_ROWS = 480
_MAX_LOGITS_PER_BLOCK = 2**24


def minibatch(settings: GroupSettings, examples: Examples, key: PRNGKeyArray) -> Examples:
    """Drawn with replacement, which needs no shuffle and no memory of earlier steps."""
    size, pairs = settings.batch_size, examples.shape[1]
    if isinstance(size, str) or size >= pairs:
        return examples
    return jnp.asarray(examples)[:, jax.random.randint(key, (size,), 0, pairs)]


def pair_losses(
    settings: GroupSettings, logits: Float[Array, "*batch n"], labels: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """`mse` is the mean over the n logits of their squared distance from a one-hot label."""
    if settings.loss_name == "mse":
        return jnp.mean((logits - jax.nn.one_hot(labels, logits.shape[-1])) ** 2, axis=-1)
    return cross_entropy(logits, labels)


def training_loss(settings: GroupSettings, params: Params, examples: Examples) -> Float[Array, ""]:
    return folded_loss(settings, fold(settings, params), examples)


def folded_loss(settings: GroupSettings, network: Folded, examples: Examples) -> Float[Array, ""]:
    return _loss(settings, network, in_blocks(settings, examples))


def in_blocks(settings: GroupSettings, examples: Examples) -> Block:
    """Equal blocks on a new leading axis. Padding has weight zero."""
    pairs = examples.shape[1]
    blocks = math.ceil(pairs / _block_rows(settings))
    rows = math.ceil(pairs / blocks)
    padded = jnp.pad(examples, ((0, 0), (0, blocks * rows - pairs)))
    weights = (jnp.arange(blocks * rows) < pairs).astype(jnp.float32) / pairs
    return padded.reshape(3, blocks, rows).swapaxes(0, 1), weights.reshape(blocks, rows)


def _block_rows(settings: GroupSettings) -> int:
    if isinstance(settings.block_rows, int):
        return settings.block_rows
    n = settings.group.order
    most = _MAX_LOGITS_PER_BLOCK // n
    if on_cpu():
        return min(most, max(_CPU_MIN_ROWS, _CPU_ROWS_PER_ELEMENT * n))
    return most


def _block_loss(settings: GroupSettings, network: Folded, block: Block) -> Float[Array, ""]:
    (a, b, ab), weights = block
    _, logits = network(settings, a, b)
    return jnp.sum(weights * pair_losses(settings, logits, ab))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(settings: GroupSettings, network: Folded, blocks: Block) -> Float[Array, ""]:
    return sum_over_blocks(functools.partial(_block_loss, settings, network), blocks)


def _loss_and_gradient(
    settings: GroupSettings, network: Folded, blocks: Block
) -> tuple[Float[Array, ""], Folded]:
    # Finishing each block's backward pass at once means that no activations are stored.
    differentiated = jax.value_and_grad(functools.partial(_block_loss, settings))
    return sum_over_blocks(functools.partial(differentiated, network), blocks)


_loss.defvjp(
    _loss_and_gradient,
    lambda _, gradient, scale: (jax.tree.map(lambda leaf: scale * leaf, gradient), None),
)
