"""Both networks with every product that does not depend on the pair done once, up front.

A group has n elements but n^2 pairs, so work moved from pairs to elements is nearly free.
The function and its gradients are those of the plain models.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.groups._model.plain import Elements
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import ACTIVATIONS, Params, lookup, stack, sum_of_rows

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


Folded = FoldedMLP | FoldedTransformer


def fold(params: Params) -> Folded:
    return _fold_mlp(params) if "W_a" in params else _fold_transformer(params)


def _fold_mlp(params: Params) -> FoldedMLP:
    embedded = stack([params["W_a"], params["W_b"]])
    W_in = params["W_in"].reshape(2, embedded.shape[-1], -1)
    return FoldedMLP(embedded @ W_in, params["W_U"].T)


def _fold_transformer(params: Params) -> FoldedTransformer:
    W_E, W_pos, W_in, W_U = (jnp.asarray(params[w]) for w in ("W_E", "W_pos", "W_in", "W_U"))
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


def embeddings(params: Params) -> tuple[Float[Array, "n width"], Float[Array, "n width"]]:
    """What the network knows of `a` and of `b`, as the paper measures it."""
    if "W_a" in params:
        from_a, from_b = _fold_mlp(params).from_inputs
        return from_a, from_b
    return params["W_E"][:-1], params["W_E"][:-1]


def _logits(x: Float[Array, "pairs m"], weights: Float[Array, "n m"]) -> Float[Array, "pairs n"]:
    # With the width last, the weight gradient fills whole SIMD registers whatever n is.
    return jax.lax.dot_general(x, weights, (((1,), (1,)), ((), ())))
