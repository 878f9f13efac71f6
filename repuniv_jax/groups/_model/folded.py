"""The networks with every product that does not depend on the pair done once, up front.

A group has n elements but n^2 pairs, so work moved from pairs to elements is nearly free.
The function and its gradients are those of the plain models.

The folding stays in float32 under every `precision`. A trained network holds 1% to 3% of its ReLUs'
inputs so near zero that TF32 would flip them, which puts the gradient off by 30%.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.groups._model.own import OwnNetwork
from repuniv_jax.groups._model.plain import (
    Elements,
    Logits,
    mlp_embeddings,
    mlp_layers,
    token_embeddings,
    tokens,
    transformer_layers,
    unembedding,
)
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import (
    ACTIVATIONS,
    Hook,
    Params,
    full_precision,
    lookup,
    run_hooked,
    stack,
    sum_of_rows,
)

Outputs = tuple[Float[Array, "pairs neurons"], Float[Array, "pairs n"]]
"""The neurons' activations, and the logits."""


class FoldedMLP(NamedTuple):
    from_inputs: Float[Array, "2 n neurons"]  # from a, and from b
    unembed: Float[Array, "n neurons"]

    def __call__(self, settings: GroupSettings, a: Elements, b: Elements) -> Outputs:
        summed = sum_of_rows(self.from_inputs, (a, b), settings.embedding_grad)
        neurons = ACTIVATIONS[settings.activation](summed)
        return neurons, _logits(neurons, self.unembed)


class FoldedTransformer(NamedTuple):
    """Only `=` reaches the logits, and its query is constant, so each score is one token's.

    Scores and values are kept relative to those of `=`, which makes its own value a constant.
    """

    scores: Float[Array, "2 n heads"]
    values: Float[Array, "2 n heads*d_head"]
    to_neurons: Float[Array, "heads*d_head neurons"]
    neuron_bias: Float[Array, "1 neurons"]
    skip: Float[Array, "n heads*d_head"]
    logit_bias: Float[Array, "1 n"]
    unembed: Float[Array, "n neurons"]

    def __call__(self, settings: GroupSettings, a: Elements, b: Elements) -> Outputs:
        def rows(tables: Array) -> list[Array]:
            return [lookup(tables[i], x, settings.embedding_grad) for i, x in enumerate((a, b))]

        score_a, score_b = rows(self.scores)
        pattern = jax.nn.softmax(jnp.stack([score_a, score_b, jnp.zeros_like(score_a)]), axis=0)
        value_a, value_b = (values.reshape(*score_a.shape, -1) for values in rows(self.values))
        z = (pattern[0, ..., None] * value_a + pattern[1, ..., None] * value_b).reshape(len(a), -1)
        neurons = ACTIVATIONS[settings.activation](z @ self.to_neurons + self.neuron_bias)
        return neurons, _logits(neurons, self.unembed) + _logits(z, self.skip) + self.logit_bias


class LayeredMLP(NamedTuple):
    """Any other MLP, of which only the first layer folds."""

    from_inputs: Float[Array, "2 n neurons"]
    params: Params

    def __call__(self, settings: GroupSettings, a: Elements, b: Elements) -> Outputs:
        summed = sum_of_rows(self.from_inputs, (a, b), settings.embedding_grad)
        logits, cache = run_hooked(lambda hook: mlp_layers(settings, self.params, summed, hook))
        return cache[_last_neurons(settings)], logits


class LayeredTransformer(NamedTuple):
    """Any other transformer, whose last block computes only `=`."""

    params: Params

    def __call__(self, settings: GroupSettings, a: Elements, b: Elements) -> Outputs:
        W_E = token_embeddings(settings, self.params)
        embedded = lookup(W_E, tokens(settings, a, b), settings.embedding_grad)
        logits, cache = run_hooked(
            lambda hook: transformer_layers(settings, self.params, embedded, hook, outputs=1)
        )
        # Divided by the last norm's scale, the neurons add to the logits linearly.
        return (cache[_last_neurons(settings)] / cache.get("ln_final.hook_scale", 1))[:, 0], logits


Folded = FoldedMLP | FoldedTransformer | LayeredMLP | LayeredTransformer | OwnNetwork


def folds_fully(settings: GroupSettings) -> bool:
    return settings.is_shallow and not settings.bias


def fold(settings: GroupSettings, params: Params) -> Folded:
    if settings.own_neurons is not None:
        return OwnNetwork(params)
    if settings.model == "transformer":
        if folds_fully(settings):
            return _fold_transformer(settings, params)
        return LayeredTransformer(params)
    if folds_fully(settings):
        return fold_mlp(settings, params)
    later = {name: x for name, x in params.items() if name not in ("W_a", "W_b", "W_ab", "W_in")}
    return LayeredMLP(first_layer(settings, params), later)


def hooked_logits(
    settings: GroupSettings, params: Params, a: Elements, b: Elements, hook: Hook
) -> Logits:
    """The hook gets all activations but those that folding leaves out."""
    params = jax.tree.map(jnp.asarray, params)
    if settings.is_recorded:
        if settings.n_neurons:
            hook("blocks.0.mlp.hook_post", params["neurons"][a, b])
        return params["logits"][a, b]
    if settings.model == "mlp":
        summed = sum_of_rows(first_layer(settings, params), (a, b), settings.embedding_grad)
        return mlp_layers(settings, params, summed, hook)
    W_E = token_embeddings(settings, params)
    embedded = lookup(W_E, tokens(settings, a, b), settings.embedding_grad)
    return transformer_layers(settings, params, embedded, hook, outputs=1)


def fold_mlp(settings: GroupSettings, params: Params) -> FoldedMLP:
    return FoldedMLP(first_layer(settings, params), params["W_U"].T)


@full_precision
def first_layer(settings: GroupSettings, params: Params) -> Float[Array, "2 n neurons"]:
    """What each a, and each b, adds to an MLP's first neurons."""
    W_in = jnp.reshape(params["W_in"], (2, -1, params["W_in"].shape[-1]))
    if settings.embedding == "one_hot":
        return W_in
    return stack(mlp_embeddings(settings, params)) @ W_in


@full_precision
def _fold_transformer(settings: GroupSettings, params: Params) -> FoldedTransformer:
    params = jax.tree.map(jnp.asarray, params)
    W_E, W_U = token_embeddings(settings, params), unembedding(params)
    W_pos, W_in = params["W_pos"], params["W_in"]
    n_heads, d_head, d_model = params["W_O"].shape
    W_O = params["W_O"].reshape(n_heads * d_head, d_model)
    W_V = params["W_V"].transpose(1, 0, 2).reshape(d_model, n_heads * d_head)

    equals = W_E[-1:] + W_pos[2:]
    relative = W_E[None, :-1] + (W_pos[:2] - equals)[:, None]
    query = jnp.einsum("d,hde->he", equals[0], params["W_Q"]) * d_head**-0.5
    constant = equals + equals @ W_V @ W_O
    return FoldedTransformer(
        scores=relative @ jnp.einsum("hde,he->dh", params["W_K"], query),
        values=relative @ W_V,
        to_neurons=W_O @ W_in,
        neuron_bias=constant @ W_in,
        skip=(W_O @ W_U).T,
        logit_bias=constant @ W_U,
        unembed=(params["W_out"] @ W_U).T,
    )


def _last_neurons(settings: GroupSettings) -> str:
    return f"blocks.{settings.n_layers - 1}.mlp.hook_post"


def _logits(x: Float[Array, "pairs m"], weights: Float[Array, "n m"]) -> Float[Array, "pairs n"]:
    # With the width last, the weight gradient fills whole SIMD registers whatever n is.
    return jax.lax.dot_general(x, weights, (((1,), (1,)), ((), ())))
