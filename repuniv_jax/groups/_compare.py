"""Are two runs the same solution?"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from repuniv_jax._errors import InputError
from repuniv_jax._numerics import cross_entropy, full_precision, interpolate
from repuniv_jax._task import Params
from repuniv_jax.groups._folded import FoldedMLP, fold
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.stats import barrier, match_neurons

_MOST_PAIRS = 4096
_POINTS_ON_PATH = 9


class Barriers(NamedTuple):
    direct: float
    matched: float


@jax.jit(static_argnums=0)
@full_precision
def sampled_neurons(task: GroupSettings, params: Params) -> Float[Array, "pairs neurons"]:
    """The neurons' activations on a fixed sample of up to 4,096 pairs."""
    return fold(params)(task, *_sampled_pairs(task))[0]


@full_precision
def interpolation_barriers(task: GroupSettings, first: Params, second: Params) -> Barriers:
    """The loss barrier on the line between two MLPs, before and after matching their neurons.

    The line runs through the folded weights `W_a @ W_in`, so that the basis of the embeddings,
    which changes nothing, cannot raise a barrier.
    """
    start, end = fold(first), fold(second)
    if not isinstance(end, FoldedMLP):
        raise InputError("Interpolation barriers are defined for model=mlp only.")
    order = match_neurons(*(np.asarray(sampled_neurons(task, x)) for x in (first, second)))
    matched = FoldedMLP(*(weights[:, order] for weights in end))
    return Barriers(*(barrier(np.asarray(_losses_on_line(task, start, x))) for x in (end, matched)))


@jax.jit(static_argnums=0)
def _losses_on_line(task: GroupSettings, start: FoldedMLP, end: FoldedMLP) -> Float[Array, "point"]:
    a, b = _sampled_pairs(task)

    def loss(fraction: Float[Array, ""]) -> Float[Array, ""]:
        _, logits = interpolate(start, end, fraction)(task, a, b)
        return cross_entropy(logits, jnp.asarray(task.group.table)[a, b]).mean()

    return jax.lax.map(loss, jnp.linspace(0, 1, _POINTS_ON_PATH))


def _sampled_pairs(task: GroupSettings) -> tuple[Array, Array]:
    n = task.group.order
    pairs = np.random.default_rng(0).choice(n * n, min(n * n, _MOST_PAIRS), replace=False)
    return jnp.asarray(pairs // n), jnp.asarray(pairs % n)
