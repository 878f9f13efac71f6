"""The paper's two networks, written plainly. Training runs their folded forms instead."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import ACTIVATIONS, Params, draw_weights, normal_weight

Elements = Int[Array, "pairs"]


class MLP(nn.Module):
    settings: GroupSettings

    @nn.compact
    def __call__(self, a: Elements, b: Elements) -> Float[Array, "pairs n"]:
        n, d_embed, d_hidden = (
            self.settings.group.order,
            self.settings.d_embed,
            self.settings.d_hidden,
        )

        def weight(name: str, fan: int, *shape: int) -> Any:
            return normal_weight(self, name, shape, fan**-0.5)

        W_a = weight("W_a", d_embed, n, d_embed)
        W_b = weight("W_b", d_embed, n, d_embed)
        W_in = weight("W_in", 2 * d_embed, 2 * d_embed, d_hidden)
        W_U = weight("W_U", d_hidden, d_hidden, n)
        embedded = jnp.concatenate([W_a[a], W_b[b]], axis=-1)
        return ACTIVATIONS[self.settings.activation](embedded @ W_in) @ W_U


class Transformer(nn.Module):
    """One causal layer on the tokens `a b =`, without biases or normalisation."""

    settings: GroupSettings

    @nn.compact
    def __call__(self, a: Elements, b: Elements) -> Float[Array, "pairs n"]:
        n, d_model, d_mlp = self.settings.group.order, self.settings.d_model, self.settings.d_mlp
        n_heads, d_head = self.settings.n_heads, self.settings.d_head

        def weight(name: str, *shape: int) -> Any:
            return normal_weight(self, name, shape, 0.8 * d_model**-0.5)

        tokens = jnp.stack([a, b, jnp.full_like(a, n)], axis=-1)
        x = weight("W_E", n + 1, d_model)[tokens] + weight("W_pos", 3, d_model)[None]
        q, k, v = (
            jnp.einsum("bpd,hde->bphe", x, weight(name, n_heads, d_model, d_head))
            for name in ("W_Q", "W_K", "W_V")
        )
        attn_scores = jnp.einsum("bqhe,bkhe->bhqk", q, k) * d_head**-0.5
        pattern = nn.softmax(attn_scores, where=jnp.tri(3, dtype=bool)[None, None])
        z = jnp.einsum("bhqk,bkhe->bqhe", pattern, v)
        x += jnp.einsum("bqhe,hed->bqd", z, weight("W_O", n_heads, d_head, d_model))
        neurons = ACTIVATIONS[self.settings.activation](x @ weight("W_in", d_model, d_mlp))
        x += neurons @ weight("W_out", d_mlp, d_model)
        return x[:, -1] @ weight("W_U", d_model, n)


def plain_model(settings: GroupSettings) -> nn.Module:
    return MLP(settings) if settings.model == "mlp" else Transformer(settings)


def initial_weights(settings: GroupSettings, key: PRNGKeyArray) -> Params:
    one_pair = jnp.zeros(1, dtype=int)
    return draw_weights(plain_model(settings), key, one_pair, one_pair)
