"""The bidirectional transformer that maps a state to the next, whether trained or hand-built."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from repuniv_jax.study import ACTIVATIONS, choose, lookup, normal_weight
from repuniv_jax.subleq._settings import SubleqSettings

Residual = Float[Array, "batch positions d_model"]
Rows = Int[Array, "batch rows"]
Heads = Float[Array, "batch head position d_head"]


def _affine(x: Array, W: Array, b: Array) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ W + b[None]).reshape(*x.shape[:-1], -1)


class _Layer(nn.Module):
    settings: SubleqSettings
    training: bool = False

    def affine(self, x: Array, name: str, width: int, gain: float = 1.0) -> Array:
        return _affine(x, *self.affine_weights(name, x.shape[-1], width, gain))

    def affine_weights(
        self, name: str, fan_in: int, width: int, gain: float = 1.0
    ) -> tuple[Array, Array]:
        W = self.weight(f"W_{name}", fan_in, width, std=gain * fan_in**-0.5)
        return W, self.param(f"b_{name}", nn.initializers.zeros, (width,))

    def weight(self, name: str, *shape: int, std: float) -> Any:
        chosen = self.settings.init_std
        return normal_weight(self, name, shape, std if isinstance(chosen, str) else chosen)

    def normalise(self, x: Residual, name: str) -> Residual:
        if self.settings.norm == "none":
            return x
        norm = nn.LayerNorm if self.settings.norm == "layer" else nn.RMSNorm
        return norm(epsilon=1e-5, name=name)(x)

    def drop(self, x: Array) -> Array:
        return nn.Dropout(self.settings.dropout, deterministic=not self.training)(x)


class Block(_Layer):
    @nn.compact
    def __call__(self, x: Residual, rows: Rows | None = None) -> Residual:
        """With `rows`, only those positions are computed, though they still attend to all."""
        settings = self.settings
        gain = (2 * settings.n_layers) ** -0.5  # keeps the stream's size independent of depth
        d_model = settings.d_model
        projections = {name: self.affine_weights(name, d_model, d_model) for name in "KQV"}

        def heads(source: Residual, names: str) -> list[Heads]:
            """Several projections of one source, in one product."""
            W, b = zip(*(projections[name] for name in names), strict=True)
            projected = _affine(source, jnp.concatenate(W, axis=1), jnp.concatenate(b))
            by_head = projected.reshape(*source.shape[:2], -1, settings.d_head).swapaxes(1, 2)
            return jnp.split(by_head, len(names), axis=1)

        sources = self.normalise(x, "ln1")
        if rows is None:
            keys, queries, values = heads(sources, "KQV")
        else:
            x = self._pick(x, rows)
            (keys, values), (queries,) = heads(sources, "KV"), heads(self._pick(sources, rows), "Q")
        attn_scores = queries * settings.d_head**-0.5 @ keys.mT
        self.sow("intermediates", "keys", keys)
        self.sow("intermediates", "attn_scores", attn_scores)
        z = self.drop(nn.softmax(attn_scores)) @ values
        x += self.drop(self.affine(z.swapaxes(1, 2).reshape(x.shape), "O", d_model, gain))

        summed = self.affine(self.normalise(x, "ln2"), "in", settings.d_mlp)
        neurons = choose(settings.activation, lambda name: ACTIVATIONS[name](summed))
        return x + self.drop(self.affine(neurons, "out", d_model, gain))

    def _pick(self, x: Residual, rows: Rows) -> Residual:
        return nn.one_hot(rows, x.shape[1]) @ x


class Transformer(_Layer):
    """`outputs` is one logit per value, or 1 for a value that is read out by rounding."""

    outputs: int | None = None

    @nn.compact
    def __call__(
        self, states: Int[Array, "batch positions"], rows: Rows | None = None
    ) -> Float[Array, "batch rows outputs"]:
        settings, machine = self.settings, self.settings.machine
        W_E = self.weight("W_E", machine.values, settings.d_model, std=1)
        W_pos = self.weight("W_pos", machine.positions, settings.d_model, std=1)
        W_type = self.weight("W_type", 2, settings.d_model, std=1)
        is_pc = jnp.arange(machine.positions)[:, None] == 0
        x = lookup(W_E, states - machine.lowest, settings.embedding_grad)
        x += (W_pos + jnp.where(is_pc, W_type[:1], W_type[1:]))[None]
        for layer in range(settings.n_layers):
            is_last = layer == settings.n_layers - 1
            x = Block(settings, self.training, name=f"block{layer}")(x, rows if is_last else None)
        return self.affine(self.normalise(x, "ln_final"), "U", self.outputs or machine.values, 0.5)
