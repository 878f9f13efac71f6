"""Which axes of a network's weights must be permuted together to leave its function as it is."""

import numpy as np

from repuniv_jax.groups._model.weights import in_layer, weight_shapes
from repuniv_jax.groups._settings import GroupSettings

Axes = dict[str, list[tuple]]


def permutable(settings: GroupSettings) -> Axes:
    axes = _of_mlp(settings) if settings.model == "mlp" else _of_transformer(settings)
    present = weight_shapes(settings)
    return {label: [x for x in entries if x[0] in present] for label, entries in axes.items()}


def _of_mlp(settings: GroupSettings) -> Axes:
    axes: Axes = {}
    for layer in range(settings.n_layers):
        outgoing = "W_U" if layer == settings.n_layers - 1 else in_layer("W_in", layer + 1)
        own = [(in_layer(name, layer), -1) for name in ("W_in", "b_in", "ln_w", "ln_b")]
        axes[f"neurons {layer}"] = [*own, (outgoing, 0)]
    halves = np.arange(2 * settings.d_embed).reshape(2, -1)
    if settings.embedding == "tied":
        axes["embedding"] = [("W_ab", 1), ("W_in", 0, halves.T)]
    elif settings.embedding == "learned":
        axes |= {
            x: [(x, 1), ("W_in", 0, half)] for x, half in zip(("W_a", "W_b"), halves, strict=True)
        }
    return axes


def _of_transformer(settings: GroupSettings) -> Axes:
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
    # One-hot embeddings fix the order of the stream.
    return axes if settings.embedding == "one_hot" else axes | {"stream": stream}
