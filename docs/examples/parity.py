"""Sparse parity with two redundant blocks of bits, in Flax linen.

The label is the parity of bits 0 to 2, and also that of bits 3 to 5. A network may read either
block, so there are two mechanisms for one function.
"""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

import repuniv_jax
from repuniv_jax.study import Goal, no_hook

BITS = 12
HIDDEN_BITS = {"both": [], "first": [3, 4, 5], "second": [0, 1, 2]}


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x, hook):
        neurons = hook("neurons", nn.relu(nn.Dense(32)(x)))
        return nn.Dense(2)(neurons)


@dataclass(frozen=True)
class Parity:
    reads: str = "both"

    goal = Goal("learned the parity", "test_acc", 0.99)
    defaults: ClassVar = {"lr": 0.01, "weight_decay": 0.1, "steps": 1000}
    permutable: ClassVar = {
        "neurons": [("Dense_0/kernel", 1), ("Dense_0/bias", 0), ("Dense_1/kernel", 0)]
    }

    def inputs(self, key, count):
        x = jax.random.rademacher(key, (count, BITS), jnp.float32)
        parity = x[:, :3].prod(axis=1)
        return x.at[:, 5].set(parity * x[:, 3] * x[:, 4]), (parity > 0).astype(int)

    def forward(self, params, x, hook):
        visible = jnp.ones(BITS).at[jnp.array(HIDDEN_BITS[self.reads], int)].set(0)
        return MLP().apply({"params": params}, x * visible, hook)

    def init(self, init_key, data_key):
        return MLP().init(init_key, jnp.zeros((1, BITS)), no_hook)["params"], {}

    def loss(self, params, data, key, step):
        x, labels = self.inputs(key, 128)
        return repuniv_jax.cross_entropy(self.forward(params, x, no_hook), labels).mean()

    def measure(self, params, data):
        x, labels = self.inputs(jax.random.key(1), 1024)
        return {"test_acc": (self.forward(params, x, no_hook).argmax(axis=1) == labels).mean()}


if __name__ == "__main__":
    repuniv_jax.run_sweep(task=Parity(), reads=["first", "second"], seeds=8, out="runs/parity")
