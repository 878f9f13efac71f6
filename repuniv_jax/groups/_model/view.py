"""All that the analyses know of a network, whatever its architecture.

A network for `a b^-1` is seen with each b renamed to its inverse, so that it computes `ab` too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.groups._model.folded import Outputs, first_layer, fold
from repuniv_jax.groups._model.plain import Elements, unembedding
from repuniv_jax.groups._model.weights import in_layer
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Params, unchecked_replace

Settings = TypeVar("Settings", bound=GroupSettings)


class View(NamedTuple):
    """What a network lacks is NaN, and so is whatever is computed from that."""

    run: Callable[[Any, Any], Outputs]  # from a and b, the last layer's neurons and the logits
    readout: Float[Array, "n neurons"]  # what each neuron adds to the logits
    embeddings: Float[Array, "2 n width"]  # what it knows of a and of b, as the paper measures it


def view_of(settings: GroupSettings, params: Params) -> View:
    network = _recorded(params) if settings.is_recorded else fold(settings, params)
    if settings.has_known_weights:
        readout, embeddings = _readout(settings, params), _embeddings(settings, params)
    else:
        n, width = settings.group.order, max(1, settings.n_neurons)
        readout, embeddings = jnp.full((n, width), jnp.nan), jnp.full((2, n, 1), jnp.nan)

    def run(a: Elements, b: Elements) -> Outputs:
        return network(settings, a, b)

    if settings.operation == "product":
        return View(run, readout, embeddings)
    inverse = jnp.asarray(settings.group.inverse)
    renamed = jnp.stack([embeddings[0], embeddings[1, settings.group.inverse]])
    return View(lambda a, b: run(a, inverse[b]), readout, renamed)


def neuron_weights(settings: GroupSettings, params: Params) -> Float[Array, "3 n neurons"]:
    """Of a one-layer MLP: what a adds to each neuron, with its bias; what b adds; its read-out."""
    view = view_of(settings, params)
    from_a = view.embeddings[0] + jnp.atleast_2d(params.get("b_in", 0))
    return jnp.stack([from_a, view.embeddings[1], view.readout])


def network_of(
    settings: Settings, weights: Float[np.ndarray, "3 n neurons"]
) -> tuple[Settings, Params]:
    """The plainest MLP whose `neuron_weights` these are."""
    from_a, from_b, readout = np.asarray(weights, np.float32)
    if settings.operation != "product":
        from_b = from_b[settings.group.inverse]
    plain = unchecked_replace(settings, embedding="one_hot", bias=False, d_hidden=from_a.shape[1])
    return plain, {"W_in": np.vstack([from_a, from_b]), "W_U": readout.T}


def as_seen(settings: GroupSettings, b: Elements) -> Elements:
    """From the network's name for a right element to the view's, or back."""
    if settings.operation == "product":
        return b
    return jnp.asarray(settings.group.inverse)[b]


def _readout(settings: GroupSettings, params: Params) -> Float[Array, "n neurons"]:
    if settings.model == "mlp":
        return params["W_U"].T
    W_out = params[in_layer("W_out", settings.n_layers - 1)]
    if settings.norm != "none":  # its scale differs by pair, so that goes with the neurons
        if settings.norm != "rms":
            W_out = W_out - W_out.mean(-1, keepdims=True)
        W_out = W_out * params["ln_final_w"][None]
    return (W_out @ unembedding(params)).T


def _embeddings(settings: GroupSettings, params: Params) -> Float[Array, "2 n width"]:
    if settings.model == "mlp":
        return first_layer(settings, params)
    if settings.embedding == "one_hot":
        return jnp.full((2, settings.group.order, 1), jnp.nan)
    return jnp.stack([params["W_E"][:-1]] * 2)


def _recorded(params: Params) -> Callable[..., Outputs]:
    logits = jnp.asarray(params["logits"])
    neurons = jnp.asarray(params.get("neurons", jnp.full((*logits.shape[:2], 1), jnp.nan)))
    return lambda _, a, b: (neurons[a, b], logits[a, b])
