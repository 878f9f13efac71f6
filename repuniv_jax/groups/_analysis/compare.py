"""Are two runs the same solution?"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._analysis.applicability import has_barriers
from repuniv_jax.groups._model.folded import fold_mlp
from repuniv_jax.groups._model.view import view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.stats import barrier, match_neurons
from repuniv_jax.study import InputError, Params, RunMapper, cross_entropy, interpolate

_MOST_PAIRS = 4096
_POINTS_ON_PATH = 9

Sampled = tuple[Params, Float[np.ndarray, "runs pairs neurons"]]
"""A stack of networks, and their `sampled_neurons`."""


class Barriers(NamedTuple):
    """How far the loss rises between two networks.

    Attributes:
        direct: On the straight line.
        matched: After matching their neurons.
    """

    direct: float
    matched: float


def sampled_neurons(task: GroupSettings, params: Params) -> Float[Array, "pairs neurons"]:
    """The neurons' activations on a fixed sample of up to 4,096 pairs."""
    a, b, _ = _sampled_pairs(task)
    return view_of(task, params).run(a, b)[0]


def interpolation_barriers(task: GroupSettings, first: Params, second: Params) -> Barriers:
    """The loss barrier on the line between two MLPs, before and after matching their neurons.

    The line runs through the folded weights `W_a @ W_in`, so that the basis of the embeddings,
    which changes nothing, cannot raise a barrier.

    Args:
        task: The network's task, which holds its settings.
        first: One network's weights.
        second: The other's.

    Returns:
        Both barriers.
    """
    if not has_barriers(task):
        raise InputError(
            "Interpolation barriers are defined for model=mlp only, with one layer and no biases "
            "or norm."
        )
    each_run = RunMapper()
    stacks = [jax.tree.map(lambda x: np.asarray(x)[None], params) for params in (first, second)]
    sampled = [(stack, each_run("", sampled_neurons, task, stack)) for stack in stacks]
    return Barriers(*barriers_of_pairs(task, sampled[0], sampled[1], each_run)[0].tolist())


def barriers_of_pairs(
    task: GroupSettings, firsts: Sampled, seconds: Sampled, each_run: RunMapper
) -> Float[np.ndarray, "runs 2"]:
    """`interpolation_barriers` between the corresponding runs of two stacks."""
    matched = np.array(list(map(match_neurons, firsts[1], seconds[1])), np.int32)
    lines = [
        each_run("barriers", _losses_on_line, task, firsts[0], seconds[0], order)
        for order in (np.sort(matched), matched)
    ]
    return np.apply_along_axis(barrier, -1, np.stack(lines, axis=1))


def _losses_on_line(
    task: GroupSettings, first: Params, second: Params, order: Int[Array, "neurons"]
) -> Float[Array, "point"]:
    a, b, ab = _sampled_pairs(task)
    start = fold_mlp(task, first)
    end = jax.tree.map(lambda weights: weights[..., order], fold_mlp(task, second))

    def loss(fraction: Float[Array, ""]) -> Float[Array, ""]:
        _, logits = interpolate(start, end, fraction)(task, a, b)
        return cross_entropy(logits, ab).mean()

    return jax.lax.map(loss, jnp.linspace(0, 1, _POINTS_ON_PATH))


def _sampled_pairs(task: GroupSettings) -> tuple[Array, Array, Array]:
    """The elements a and b, and the answers."""
    n = task.group.order
    pairs = np.random.default_rng(0).choice(n * n, min(n * n, _MOST_PAIRS), replace=False)
    a, b = np.divmod(pairs, n)
    return jnp.asarray(a), jnp.asarray(b), jnp.asarray(task.answers[a, b])
