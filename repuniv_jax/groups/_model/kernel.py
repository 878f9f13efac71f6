"""The MLP's training loss, with its gradient from the C++ kernel in `kernel.cc`."""

import functools
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.groups._model.folded import FoldedMLP, fold_mlp
from repuniv_jax.groups._model.loss import Examples, folded_loss
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Params, register_kernel

SOURCE, _SYMBOL = Path(__file__).with_suffix(".cc"), "MlpGradient"
_ACTIVATIONS = ("relu", "gelu", "square")  # in the kernel's order


def load() -> None:
    """Build the kernel if need be, or raise `NoKernel`."""
    register_kernel(SOURCE, _SYMBOL)


def training_loss(settings: GroupSettings, params: Params, examples: Examples) -> Float[Array, ""]:
    return _loss(settings, fold_mlp(settings, params), examples)


def gradient(activation: str, network: FoldedMLP, examples: Examples) -> FoldedMLP:
    shapes = [jax.ShapeDtypeStruct(weights.shape, weights.dtype) for weights in network]
    call = jax.ffi.ffi_call(_SYMBOL, shapes, vmap_method="sequential")
    number = np.int32(_ACTIVATIONS.index(activation))
    return FoldedMLP(*call(*network, examples.astype(np.int32), activation=number))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(settings: GroupSettings, network: FoldedMLP, examples: Examples) -> Float[Array, ""]:
    # The value is JAX's. A training step never reads it, so it is never computed there.
    return folded_loss(settings, network, examples)


_loss.defvjp(
    lambda settings, network, examples: (
        folded_loss(settings, network, examples),
        gradient(settings.activation, network, examples),
    ),
    lambda _, found, scale: (jax.tree.map(lambda leaf: scale * leaf, found), None),
)
