"""The bidirectional transformer that maps a state to the next, whether trained or hand-built."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.study import (
    ACTIVATIONS,
    Hook,
    OneOf,
    Params,
    choose,
    lookup,
    no_hook,
    normal_weight,
    within,
)
from repuniv_jax.subleq._settings import SubleqSettings

Residual = Float[Array, "batch positions d_model"]
Rows = Int[Array, "batch rows"]
Heads = Float[Array, "batch head position d_head"]

_NORM_EPSILON = 1e-5


def _affine(x: Array, W: Array, b: Array) -> Array:
    return (x.reshape(-1, x.shape[-1]) @ W + b[None]).reshape(*x.shape[:-1], -1)


def embed(
    settings: SubleqSettings,
    params: Params,
    states: Int[Array, "batch positions"],
    hook: Hook = no_hook,
) -> Residual:
    machine, W_type = settings.machine, params["W_type"]
    x = hook("hook_embed", lookup(params["W_E"], states - machine.lowest, settings.embedding_grad))
    is_pc = jnp.arange(machine.positions)[:, None] == 0
    places = params["W_pos"] + jnp.where(is_pc, W_type[:1], W_type[1:])
    return x + hook("hook_pos_embed", jnp.broadcast_to(places, x.shape))


def _options(setting: Any) -> tuple[Any, ...]:
    if isinstance(setting, OneOf):
        return setting.options
    return (setting,)


class Norm(nn.Module):
    """Flax's LayerNorm or RMSNorm, of a kind that may be traced, and may then also be `none`."""

    kind: str | OneOf

    @nn.compact
    def __call__(self, x: Residual) -> Residual:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])[None, None]
        mean, bias = jnp.zeros((1, 1, 1)), jnp.zeros_like(scale)
        if "layer" in _options(self.kind):
            is_layer = choose(self.kind, lambda kind: jnp.float32(kind == "layer"))
            mean = is_layer * x.mean(axis=-1, keepdims=True)
            bias = is_layer * self.param("bias", nn.initializers.zeros, x.shape[-1:])[None, None]
        variance = jnp.maximum(0, jnp.square(x).mean(axis=-1, keepdims=True) - jnp.square(mean))
        normed = (x - mean) * (jax.lax.rsqrt(variance + _NORM_EPSILON) * scale) + bias
        return choose(self.kind, lambda kind: x if kind == "none" else normed)


def _scores(settings: SubleqSettings, queries: Heads, keys: Heads) -> Float[Array, "b head q k"]:
    """Where the number of heads is traced, a wide head is narrow ones that pool their scores."""
    if not isinstance(settings.n_heads, OneOf):
        return queries * settings.d_head**-0.5 @ keys.mT
    narrow = queries @ keys.mT
    batch, count, *positions = narrow.shape

    def pooled(heads: int) -> Array:
        parts = narrow.reshape(batch, heads, count // heads, *positions)
        total = sum(jnp.split(parts, count // heads, axis=2)) * (settings.d_model / heads) ** -0.5
        return jnp.broadcast_to(total, parts.shape).reshape(narrow.shape)

    return choose(settings.n_heads, pooled)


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
        if not isinstance(chosen, str):
            std = chosen
        return normal_weight(self, name, shape, std)

    def normalise(self, x: Residual, name: str) -> Residual:
        if self.settings.norm == "none":
            return x
        return Norm(self.settings.norm, name=name)(x)

    def drop(self, x: Array) -> Array:
        return nn.Dropout(self.settings.dropout, deterministic=not self.training)(x)


class Block(_Layer):
    @nn.compact
    def __call__(self, x: Residual, rows: Rows | None, hook: Hook) -> Residual:
        """With `rows`, only those positions are computed, though they still attend to all."""
        settings = self.settings
        gain = (2 * settings.n_layers) ** -0.5  # keeps the stream's size independent of depth
        d_model = settings.d_model
        d_head = d_model // math.lcm(*_options(settings.n_heads))
        projections = {name: self.affine_weights(name, d_model, d_model) for name in "KQV"}

        def heads(source: Residual, names: str) -> list[Heads]:
            """Several projections of one source, in one product."""
            W, b = zip(*(projections[name] for name in names), strict=True)
            projected = _affine(source, jnp.concatenate(W, axis=1), jnp.concatenate(b))
            by_head = projected.reshape(*source.shape[:2], -1, d_head).swapaxes(1, 2)
            parts = zip(names.lower(), jnp.split(by_head, len(names), axis=1), strict=True)
            return [hook(f"attn.hook_{k}", x.swapaxes(1, 2)).swapaxes(1, 2) for k, x in parts]

        x = hook("hook_resid_pre", x)
        sources = self.normalise(x, "ln1")
        if rows is None:
            keys, queries, values = heads(sources, "KQV")
        else:
            x = self._pick(x, rows)
            (keys, values), (queries,) = heads(sources, "KV"), heads(self._pick(sources, rows), "Q")
        scores = hook("attn.hook_attn_scores", _scores(settings, queries, keys))
        pattern = hook("attn.hook_pattern", nn.softmax(scores))
        z = hook("attn.hook_z", (self.drop(pattern) @ values).swapaxes(1, 2))
        attended = self.drop(self.affine(z.reshape(x.shape), "O", d_model, gain))
        x = hook("hook_resid_mid", x + hook("hook_attn_out", attended))

        summed = hook("mlp.hook_pre", self.affine(self.normalise(x, "ln2"), "in", settings.d_mlp))
        neurons = choose(settings.activation, lambda name: ACTIVATIONS[name](summed))
        added = self.drop(self.affine(hook("mlp.hook_post", neurons), "out", d_model, gain))
        return hook("hook_resid_post", x + hook("hook_mlp_out", added))

    def _pick(self, x: Residual, rows: Rows) -> Residual:
        return nn.one_hot(rows, x.shape[1]) @ x


class Transformer(_Layer):
    """`outputs` is one logit per value, or 1 for a value that is read out by rounding."""

    outputs: int | None = None

    @nn.compact
    def __call__(
        self, states: Int[Array, "batch positions"], rows: Rows | None = None, hook: Hook = no_hook
    ) -> Float[Array, "batch rows outputs"]:
        settings, machine = self.settings, self.settings.machine
        W_E = self.weight("W_E", machine.values, settings.d_model, std=1)
        W_pos = self.weight("W_pos", machine.positions, settings.d_model, std=1)
        W_type = self.weight("W_type", 2, settings.d_model, std=1)
        x = embed(settings, {"W_E": W_E, "W_pos": W_pos, "W_type": W_type}, states, hook)
        for layer in range(settings.n_layers):
            is_last = layer == settings.n_layers - 1
            block = Block(settings, self.training, name=f"block{layer}")
            x = block(x, rows if is_last else None, within(f"blocks.{layer}", hook))
        return self.affine(self.normalise(x, "ln_final"), "U", self.outputs or machine.values, 0.5)


def permutable(settings: SubleqSettings) -> dict[str, list[tuple]]:
    """The axes that must be permuted together to leave the function as it is."""
    by_head = np.arange(settings.d_model).reshape(settings.n_heads, -1)
    in_a_norm = {"none": (), "rms": ("scale",), "layer": ("scale", "bias")}[settings.norm]
    stream: list[tuple] = [("W_E", 1), ("W_pos", 1), ("W_type", 1), ("W_U", 0)]
    stream += [(f"ln_final/{name}", 0) for name in in_a_norm]
    axes: dict[str, list[tuple]] = {}
    for block in (f"block{layer}" for layer in range(settings.n_layers)):
        projections = [(f"{block}/{kind}_{x}", -1, by_head) for kind in "Wb" for x in "QKV"]
        axes[f"{block} heads"] = [*projections, (f"{block}/W_O", 0, by_head)]
        axes[f"{block} neurons"] = [
            (f"{block}/W_in", 1),
            (f"{block}/b_in", 0),
            (f"{block}/W_out", 0),
        ]
        stream += [(f"{block}/W_{x}", 0) for x in ("Q", "K", "V", "in")]
        stream += [(f"{block}/{kind}_{x}", -1) for kind in "Wb" for x in ("O", "out")]
        stream += [(f"{block}/{norm}/{name}", 0) for norm in ("ln1", "ln2") for name in in_a_norm]
    return axes | {"stream": stream}
