"""Induction heads in two attention layers, in Flax nnx.

A sequence repeats itself after a random number of tokens. To predict the repeat, a head must look
at the token that followed the current one the last time that it appeared.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

import repuniv_jax
from repuniv_jax.study import Goal, no_hook

TOKENS, LENGTH, WIDTH, HEADS = 16, 12, 32, 4


class Transformer(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(TOKENS, WIDTH, rngs=rngs)
        self.position = nnx.Embed(LENGTH, WIDTH, rngs=rngs)
        self.attention = nnx.List([nnx.Linear(WIDTH, 3 * WIDTH, rngs=rngs) for _ in range(2)])
        self.unembed = nnx.Linear(WIDTH, TOKENS, rngs=rngs)

    def __call__(self, tokens, hook):
        x = self.embed(tokens) + self.position(jnp.arange(LENGTH))
        for layer, project in enumerate(self.attention):
            q, k, v = jnp.unstack(project(x).reshape(len(x), LENGTH, 3, HEADS, -1), axis=2)
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / (WIDTH // HEADS) ** 0.5
            pattern = jax.nn.softmax(scores, where=jnp.tri(LENGTH, dtype=bool))
            pattern = hook(f"layer{layer}.pattern", pattern)
            x += jnp.einsum("bhqk,bkhd->bqhd", pattern, v).reshape(x.shape)
        return self.unembed(x)


STRUCTURE = nnx.graphdef(nnx.eval_shape(lambda: Transformer(nnx.Rngs(0))))


@dataclass(frozen=True)
class Induction:
    goal = Goal("learned to copy", "test_acc", 0.95)
    defaults: ClassVar = {"lr": 0.01, "weight_decay": 0.1, "steps": 600}

    def inputs(self, key, count):
        token_key, period_key = jax.random.split(key)
        tokens = jax.random.uniform(token_key, (count, TOKENS)).argsort()
        period = jax.random.randint(period_key, (count, 1), 3, 9)
        sequence = jnp.take_along_axis(tokens, jnp.arange(LENGTH + 1) % period, axis=1)
        return sequence[:, :-1], sequence[:, 1:]

    def scored(self, x):
        return jnp.tril(x[:, :, None] == x[:, None], -1).any(axis=-1)  # tokens seen before

    def forward(self, params, x, hook):
        return nnx.merge(STRUCTURE, params)(x, hook)

    def init(self, init_key, data_key):
        return nnx.state(Transformer(nnx.Rngs(init_key))), {}

    def loss(self, params, data, key, step):
        x, following = self.inputs(key, 64)
        losses = repuniv_jax.cross_entropy(self.forward(params, x, no_hook), following)
        return losses.mean(where=self.scored(x))

    def measure(self, params, data):
        x, following = self.inputs(jax.random.key(1), 256)
        logits, cache = repuniv_jax.study.run_hooked(lambda hook: self.forward(params, x, hook))
        follows_twin = jnp.tril(x[:, :, None] == jnp.roll(x, 1, 1).at[:, 0].set(-1)[:, None])
        on_target = (cache["layer1.pattern"] * follows_twin[:, None]).sum(axis=-1)
        return {
            "test_acc": (logits.argmax(axis=-1) == following).mean(where=self.scored(x)),
            "induction_share": on_target.mean((0, 2), where=self.scored(x)[:, None]).max(),
        }


if __name__ == "__main__":
    repuniv_jax.run_sweep(task=Induction(), seeds=8, out="runs/induction")
