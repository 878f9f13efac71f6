"""Which weights each architecture has, their first values, and which axes go together.

The first layer's weights have plain names such as `W_in`, and layer k's have `_k` added.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Params, draw_weights, normal_weight

Shapes = dict[str, tuple[int, ...]]
Axes = dict[str, list[tuple]]


class _Matrix(NamedTuple):
    shape: tuple[int, ...]
    std: float


def in_layer(name: str, layer: int) -> str:
    if layer == 0:
        return name
    return f"{name}_{layer}"


def weight_shapes(settings: GroupSettings) -> Shapes:
    if settings.is_recorded:
        n = settings.group.order
        if settings.n_neurons:
            return {"logits": (n, n, n), "neurons": (n, n, settings.d_hidden)}
        return {"logits": (n, n, n)}
    matrices = {name: matrix.shape for name, matrix in _matrices(settings).items()}
    return matrices | bias_shapes(settings) | norm_shapes(settings)


def initial_weights(settings: GroupSettings, key: PRNGKeyArray) -> Params:
    """A seed draws the same matrices with or without biases and norms."""
    if settings.is_recorded:
        raise InputError(f"model={settings.model} cannot be trained. Give mlp or transformer.")
    vectors = bias_shapes(settings) | norm_shapes(settings)
    neutral = {name: jnp.full(shape, neutral_value(name)) for name, shape in vectors.items()}
    return draw_weights(RandomMatrices(settings), key) | neutral


def neutral_value(vector: str) -> float:
    """1 for a norm's gain, and 0 for a bias."""
    return float("w" in vector.split("_"))


class RandomMatrices(nn.Module):
    """Only declares them. A matrix's random numbers follow from its place in the order."""

    settings: GroupSettings

    @nn.compact
    def __call__(self) -> None:
        for name, (shape, std) in _matrices(self.settings).items():
            normal_weight(self, name, shape, self.settings.init_scale * std)


def bias_shapes(settings: GroupSettings) -> Shapes:
    if not settings.bias:
        return {}
    widths = {"b_in": settings.n_neurons}
    if settings.model == "transformer":
        widths |= dict.fromkeys(("b_Q", "b_K", "b_V"), settings.n_heads * settings.d_head)
        widths |= dict.fromkeys(("b_O", "b_out"), settings.d_model)
    layers = range(settings.n_layers)
    shapes: Shapes = {in_layer(name, k): (width,) for k in layers for name, width in widths.items()}
    return shapes | {"b_U": (settings.group.order,)}


def norm_shapes(settings: GroupSettings) -> Shapes:
    """A transformer normalises what each part reads, and an MLP its neurons' summed inputs."""
    if settings.norm == "none":
        return {}
    layers = range(settings.n_layers)
    if settings.model == "mlp":
        shape = (settings.d_hidden,)
        places = [("ln", layer) for layer in layers]
    else:
        shape = (settings.d_model,)
        places = [(name, layer) for layer in layers for name in ("ln1", "ln2")]
        places.append(("ln_final", 0))
    if settings.norm == "final":
        places = places[-1:]
    parts = "w" if settings.norm == "rms" else "wb"
    return {in_layer(f"{name}_{part}", layer): shape for name, layer in places for part in parts}


def _matrices(settings: GroupSettings) -> dict[str, _Matrix]:
    if settings.model == "mlp":
        return _mlp_matrices(settings)
    return _transformer_matrices(settings)


def _mlp_matrices(settings: GroupSettings) -> dict[str, _Matrix]:
    n, d_hidden = settings.group.order, settings.d_hidden
    d_embed = n if settings.embedding == "one_hot" else settings.d_embed
    embeddings = {"learned": ("W_a", "W_b"), "tied": ("W_ab",), "one_hot": ()}[settings.embedding]
    matrices = dict.fromkeys(embeddings, _Matrix((n, d_embed), d_embed**-0.5))
    matrices["W_in"] = _Matrix((2 * d_embed, d_hidden), (2 * d_embed) ** -0.5)
    matrices["W_U"] = _Matrix((d_hidden, n), d_hidden**-0.5)
    for layer in range(1, settings.n_layers):
        matrices[in_layer("W_in", layer)] = _Matrix((d_hidden, d_hidden), d_hidden**-0.5)
    return matrices


def _transformer_matrices(settings: GroupSettings) -> dict[str, _Matrix]:
    n, d_model, d_mlp = settings.group.order, settings.d_model, settings.d_mlp
    block: Shapes = {
        **dict.fromkeys(("W_Q", "W_K", "W_V"), (settings.n_heads, d_model, settings.d_head)),
        "W_O": (settings.n_heads, settings.d_head, d_model),
        "W_in": (d_model, d_mlp),
        "W_out": (d_mlp, d_model),
    }
    shapes: Shapes = {}
    if settings.embedding != "one_hot":
        shapes["W_E"] = n + 1, d_model
    shapes |= {"W_pos": (3, d_model), **block}
    if settings.embedding != "tied":
        shapes["W_U"] = d_model, n
    for layer in range(1, settings.n_layers):
        shapes |= {in_layer(name, layer): shape for name, shape in block.items()}
    return {name: _Matrix(shape, 0.8 * d_model**-0.5) for name, shape in shapes.items()}


def permutable(settings: GroupSettings) -> Axes:
    """The axes that must be permuted together to leave the function as it is."""
    axes = _mlp_axes(settings) if settings.model == "mlp" else _transformer_axes(settings)
    present = weight_shapes(settings)
    return {label: [x for x in entries if x[0] in present] for label, entries in axes.items()}


def _mlp_axes(settings: GroupSettings) -> Axes:
    axes: Axes = {}
    for layer in range(settings.n_layers):
        outgoing = in_layer("W_in", layer + 1)
        if layer == settings.n_layers - 1:
            outgoing = "W_U"
        own = [(in_layer(name, layer), -1) for name in ("W_in", "b_in", "ln_w", "ln_b")]
        axes[f"neurons {layer}"] = [*own, (outgoing, 0)]
    halves = np.arange(2 * settings.d_embed).reshape(2, -1)
    if settings.embedding == "tied":
        axes["embedding"] = [("W_ab", 1), ("W_in", 0, halves.T)]
    elif settings.embedding == "learned":
        axes["W_a"] = [("W_a", 1), ("W_in", 0, halves[0])]
        axes["W_b"] = [("W_b", 1), ("W_in", 0, halves[1])]
    return axes


def _transformer_axes(settings: GroupSettings) -> Axes:
    axes: Axes = {}
    by_head = np.arange(settings.n_heads * settings.d_head).reshape(settings.n_heads, -1)
    stream: list[tuple] = [
        ("W_E", 1),
        ("W_pos", 1),
        ("W_U", 0),
        ("ln_final_w", 0),
        ("ln_final_b", 0),
    ]
    for layer in range(settings.n_layers):

        def along(axis: int, *names: str, layer: int = layer) -> list[tuple]:
            return [(in_layer(name, layer), axis) for name in names]

        biases = [(*entry, by_head) for entry in along(0, "b_Q", "b_K", "b_V")]
        axes[f"heads {layer}"] = along(0, "W_Q", "W_K", "W_V", "W_O") + biases
        axes[f"neurons {layer}"] = along(-1, "W_in", "b_in") + along(0, "W_out")
        stream += along(-2, "W_Q", "W_K", "W_V", "W_in")
        stream += along(-1, "W_O", "b_O", "W_out", "b_out", "ln1_w", "ln1_b", "ln2_w", "ln2_b")
    if settings.embedding != "one_hot":  # which would fix the order of the stream
        axes["stream"] = stream
    return axes
