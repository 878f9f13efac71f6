"""A model of the user's own, of which only its `forward` is known."""

import re
from collections import OrderedDict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.groups._model.plain import Elements, Logits, forward
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Cache, InputError, Params, run_hooked

_BETWEEN_OUR_LAYERS = re.compile(
    r"\bhook_(embed|pos_embed|resid_\w+|q|k|v|z|attn_scores|attn_out|pre|mlp_out|scale|normalized)$"
)


class OwnNetwork(NamedTuple):
    params: Params

    def __call__(
        self, settings: GroupSettings, a: Elements, b: Elements
    ) -> tuple[Float[Array, "pairs neurons"], Logits]:
        logits, cache = run_hooked(lambda hook: forward(settings, self.params, a, b, hook))
        neurons = _neurons_in(cache)
        return jnp.full((len(a), 1), jnp.nan) if neurons is None else neurons, logits


def count_neurons(task: Any) -> int:
    """It also refuses a forward pass whose results have the wrong shapes."""
    logits, cache = _on_three_pairs(task)
    neurons = jax.eval_shape(_neurons_in, cache)
    if logits.shape != (3, task.group.order) or (neurons and neurons.shape[:-1] != (3,)):
        raise InputError(
            f"For 3 pairs, forward must return logits of shape (3, {task.group.order}), and its "
            "neurons must have the shape (3, width). From a transformer, take the last position."
        )
    return neurons.shape[-1] if neurons else 0


def own_layers(task: Any) -> tuple[str, ...]:
    """All of its hooks, less those of a forward pass of ours that only lead up to a layer."""
    _, cache = _on_three_pairs(task)
    return tuple(name for name in cache if not _BETWEEN_OUR_LAYERS.search(name))


def _on_three_pairs(task: Any) -> tuple[Any, Cache]:
    """The shapes of the logits and of the activations."""

    def run(key: Array) -> tuple[Array, Cache]:
        params, x = task.init(key, key)[0], jnp.zeros((3, 2), int)
        logits, cache = run_hooked(lambda hook: task.forward(params, x, hook))
        return logits, OrderedDict(cache)  # which JAX does not sort

    return jax.eval_shape(run, jax.eval_shape(jax.random.key, 0))


def _neurons_in(cache: Cache) -> Array | None:
    """A subclass that builds on our own forward pass hands over layers under our names."""
    ours = [x.reshape(len(x), -1) for name, x in cache.items() if name.endswith("mlp.hook_post")]
    return cache.get("neurons", ours[-1] if ours else None)
