"""What both contenders share: the data, the network and its loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

SEEDS, STEPS, RATE = 64, 2000, 1e-3
_INPUTS, _NEURONS, _CLASSES = 64, 32, 10
_TRAIN, _TEST, _BATCH = 1400, 400, 128

Params = dict[str, Array]


def _examples() -> tuple[Float[np.ndarray, "rows inputs"], np.ndarray]:
    """Noisy copies of ten patterns, which are about as many and as hard as the 8x8 digits."""
    random = np.random.default_rng(0)
    patterns = random.normal(size=(_CLASSES, _INPUTS)) / 2
    labels = random.integers(_CLASSES, size=_TRAIN + _TEST, dtype=np.int32)
    noisy = patterns[labels] + random.normal(size=(len(labels), _INPUTS))
    return noisy.astype(np.float32), labels


(TRAIN_X, TEST_X), (TRAIN_LABELS, TEST_LABELS) = (np.split(x, [_TRAIN]) for x in _examples())


def draw_weights(key: PRNGKeyArray) -> Params:
    first, second = jax.random.split(key)
    return {
        "W_in": jax.random.normal(first, (_INPUTS, _NEURONS)) * _INPUTS**-0.5,
        "b_in": jnp.zeros(_NEURONS),
        "W_out": jax.random.normal(second, (_NEURONS, _CLASSES)) * _NEURONS**-0.5,
        "b_out": jnp.zeros(_CLASSES),
    }


def neurons(params: Params, x: Float[Array, "batch inputs"]) -> Float[Array, "batch neurons"]:
    return jax.nn.relu(x @ params["W_in"] + params["b_in"][None])


def logits(params: Params, x: Array, hook: Callable = lambda _, x: x) -> Array:
    return hook("neurons", neurons(params, x)) @ params["W_out"] + params["b_out"][None]


def loss(params: Params, key: PRNGKeyArray) -> Float[Array, ""]:
    rows = jax.random.randint(key, (_BATCH,), 0, _TRAIN)
    x, labels = jnp.asarray(TRAIN_X)[rows], jnp.asarray(TRAIN_LABELS)[rows]
    return optax.softmax_cross_entropy_with_integer_labels(logits(params, x), labels).mean()


def accuracy(params: Params) -> Float[Array, ""]:
    return jnp.mean(logits(params, jnp.asarray(TEST_X)).argmax(axis=1) == TEST_LABELS)
