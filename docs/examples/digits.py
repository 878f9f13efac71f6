"""A small CNN with batch norm and dropout, in Flax linen, on scikit-learn's handwritten digits.

It needs `pip install scikit-learn`. No optimiser is set, so it gets plain Adam.
"""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import repuniv_jax
from repuniv_jax.study import Goal, no_hook

DIGITS = load_digits()
TRAIN_X, TEST_X, TRAIN_Y, TEST_Y = train_test_split(
    DIGITS.images[..., None] / 16, DIGITS.target, random_state=0
)


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x, hook=no_hook, training=False):
        for layer, (channels, stride) in enumerate([(8, 1), (16, 2)]):
            x = nn.Conv(channels, (3, 3), stride)(x)
            x = nn.BatchNorm(use_running_average=not training, momentum=0.9)(x)
            x = hook(f"conv{layer}", nn.relu(x))
        x = nn.Dropout(0.2, deterministic=not training)(x.reshape(len(x), -1))
        return nn.Dense(10)(x)


@dataclass(frozen=True)
class Digits:
    goal = Goal("learned the digits", "test_acc", 0.95)

    def init(self, init_key, data_key):
        data = {"x": jnp.asarray(TRAIN_X), "y": jnp.asarray(TRAIN_Y)}
        return CNN().init(init_key, data["x"][:1]), data

    def loss(self, variables, data, key, step):
        batch_key, dropout_key = jax.random.split(key)
        rows = jax.random.randint(batch_key, (32,), 0, len(data["x"]))
        logits, updates = CNN().apply(
            variables, data["x"][rows], training=True, rngs=dropout_key, mutable=["batch_stats"]
        )
        return repuniv_jax.cross_entropy(logits, data["y"][rows]).mean(), updates

    def measure(self, variables, data):
        return {"test_acc": (CNN().apply(variables, TEST_X).argmax(axis=1) == TEST_Y).mean()}

    def inputs(self, key, count):
        return TEST_X[:count], TEST_Y[:count]

    def forward(self, variables, x, hook):
        return CNN().apply(variables, x, hook)


if __name__ == "__main__":
    repuniv_jax.run_sweep(task=Digits(), seeds=8, steps=2000, out="runs/digits")
