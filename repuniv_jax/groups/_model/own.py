"""A model of the user's own, of which only its `forward` is known."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.groups._model.plain import Elements, Logits, forward
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Cache, InputError, Params, run_hooked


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

    def on_three_pairs(key: Array) -> tuple[Array, Array | None]:
        params, x = task.init(key, key)[0], jnp.zeros((3, 2), int)
        logits, cache = run_hooked(lambda hook: task.forward(params, x, hook))
        return logits, _neurons_in(cache)

    logits, neurons = jax.eval_shape(on_three_pairs, jax.eval_shape(jax.random.key, 0))
    if logits.shape != (3, task.group.order) or (neurons and neurons.shape[:-1] != (3,)):
        raise InputError(
            f"For 3 pairs, forward must return logits of shape (3, {task.group.order}), and its "
            "neurons must have the shape (3, width). From a transformer, take the last position."
        )
    return neurons.shape[-1] if neurons else 0


def _neurons_in(cache: Cache) -> Array | None:
    """A subclass that builds on our own forward pass hands over layers under our names."""
    ours = [x.reshape(len(x), -1) for name, x in cache.items() if name.endswith("mlp.hook_post")]
    return cache.get("neurons", ours[-1] if ours else None)
