"""The networks, written plainly and with TransformerLens's hooks. Training runs `folded` forms."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._model.weights import in_layer
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import ACTIVATIONS, Hook, Params, no_hook, within

Elements = Int[Array, "pairs"]
Logits = Float[Array, "pairs n"]
Residual = Float[Array, "pairs position d_model"]

NORM_EPSILON = 1e-5


def forward(
    settings: GroupSettings, params: Params, a: Elements, b: Elements, hook: Hook = no_hook
) -> Logits:
    params = jax.tree.map(jnp.asarray, params)
    if settings.own_neurons is not None:
        task: Any = settings
        return task.forward(params, jnp.stack([a, b], axis=1), hook)
    if settings.is_recorded:
        return params["logits"][a, b]
    if settings.model == "mlp":
        W_a, W_b = mlp_embeddings(settings, params)
        embedded = hook("hook_embed", jnp.stack([W_a[a], W_b[b]], axis=1))
        return mlp_layers(settings, params, embedded.reshape(len(a), -1) @ params["W_in"], hook)
    embedded = token_embeddings(settings, params)[tokens(settings, a, b)]
    return transformer_layers(settings, params, embedded, hook)


def mlp_embeddings(settings: GroupSettings, params: Params) -> list[Float[Array, "n d_embed"]]:
    if settings.embedding == "one_hot":
        return [jnp.eye(settings.group.order)] * 2
    if settings.embedding == "tied":
        return [params["W_ab"]] * 2
    return [params["W_a"], params["W_b"]]


def mlp_layers(
    settings: GroupSettings, params: Params, summed: Float[Array, "pairs neurons"], hook: Hook
) -> Logits:
    """All that follows the first layer's product."""
    outgoing = [in_layer("W_in", layer) for layer in range(1, settings.n_layers)] + ["W_U"]
    for layer, name in enumerate(outgoing):
        own, own_hook = _of_layer(params, layer), within(f"blocks.{layer}", hook)
        summed = _normalised(settings, own, "ln", _biased(own, "b_in", summed), own_hook)
        summed = _neurons(settings, summed, own_hook) @ params[name]
    return _biased(params, "b_U", summed)


def tokens(settings: GroupSettings, a: Elements, b: Elements) -> Int[Array, "pairs 3"]:
    """`a b =`"""
    return jnp.stack([a, b, jnp.full_like(a, settings.group.order)], axis=-1)


def token_embeddings(settings: GroupSettings, params: Params) -> Float[Array, "n+1 d_model"]:
    if settings.embedding == "one_hot":
        return jnp.eye(settings.group.order + 1, settings.d_model)
    return params["W_E"]


def unembedding(params: Params) -> Float[Array, "width n"]:
    if "W_U" in params:
        return params["W_U"]
    return params["W_E"][:-1].T


def transformer_layers(
    settings: GroupSettings, params: Params, embedded: Residual, hook: Hook, outputs: int = 3
) -> Logits:
    """Causal blocks. The last computes only the final `outputs` positions, and one is enough."""
    positions = jnp.broadcast_to(params["W_pos"], embedded.shape)
    x = hook("hook_embed", embedded) + hook("hook_pos_embed", positions)
    for layer in range(settings.n_layers):
        queries = outputs if layer == settings.n_layers - 1 else 3
        x = _block(settings, _of_layer(params, layer), x, within(f"blocks.{layer}", hook), queries)
    x = _normalised(settings, params, "ln_final", x, hook)
    return _biased(params, "b_U", x[:, -1] @ unembedding(params))


def _block(settings: GroupSettings, own: Params, x: Residual, hook: Hook, queries: int) -> Residual:
    x = hook("hook_resid_pre", x)
    sources = _normalised(settings, own, "ln1", x, hook)
    attended = _attention(settings, own, sources, within("attn", hook), queries)
    x = hook("hook_resid_mid", x[:, -queries:] + hook("hook_attn_out", attended))
    summed = _affine(own, "in", _normalised(settings, own, "ln2", x, hook))
    added = _affine(own, "out", _neurons(settings, summed, hook))
    return hook("hook_resid_post", x + hook("hook_mlp_out", added))


def _attention(
    settings: GroupSettings, own: Params, sources: Residual, hook: Hook, queries: int
) -> Residual:
    def heads(kind: str, x: Residual) -> Float[Array, "pairs position head d_head"]:
        side_by_side = own[f"W_{kind}"].swapaxes(0, 1).reshape(settings.d_model, -1)
        projected = _affine(own | {f"W_{kind}": side_by_side}, kind, x)
        return hook(f"hook_{kind.lower()}", projected.reshape(*x.shape[:2], settings.n_heads, -1))

    q, k, v = heads("Q", sources[:, -queries:]), heads("K", sources), heads("V", sources)
    # Over three positions, sums of products are faster than batches of tiny matrix products.
    scores = jnp.sum(q[:, :, None] * k[:, None], axis=-1).transpose(0, 3, 1, 2)
    is_visible = jnp.tri(3, dtype=bool)[None, None, -queries:]
    scores = jnp.where(is_visible, scores * settings.d_head**-0.5, -jnp.inf)
    pattern = hook("hook_pattern", jax.nn.softmax(hook("hook_attn_scores", scores)))
    z = hook("hook_z", jnp.sum(pattern.transpose(0, 2, 3, 1)[..., None] * v[:, None], axis=2))
    return _affine(own, "O", z.reshape(*z.shape[:2], -1))


def _neurons(settings: GroupSettings, summed: Array, hook: Hook) -> Array:
    return hook("mlp.hook_post", ACTIVATIONS[settings.activation](hook("mlp.hook_pre", summed)))


def _normalised(settings: GroupSettings, own: Params, name: str, x: Array, hook: Hook) -> Array:
    if f"{name}_w" not in own:
        return x
    if settings.norm != "rms":
        x -= x.mean(-1, keepdims=True)
    scale = jnp.sqrt(jnp.mean(x**2, axis=-1, keepdims=True) + NORM_EPSILON)
    x = hook(f"{name}.hook_normalized", x / hook(f"{name}.hook_scale", scale))
    return _biased(own, f"{name}_b", x * jnp.broadcast_to(own[f"{name}_w"], x.shape))


def _affine(own: Params, name: str, x: Residual) -> Residual:
    rows = x.reshape(-1, x.shape[-1]) @ own[f"W_{name}"].reshape(x.shape[-1], -1)
    return _biased(own, f"b_{name}", rows).reshape(*x.shape[:-1], -1)


def _biased(own: Params, name: str, x: Array) -> Array:
    if name in own:
        return x + jnp.broadcast_to(own[name], x.shape)
    return x


def _of_layer(params: Params, layer: int) -> Params:
    """One layer's weights, under the names that the first layer's have."""
    suffix = in_layer("", layer)
    return {name.removesuffix(suffix): x for name, x in params.items() if name.endswith(suffix)}
