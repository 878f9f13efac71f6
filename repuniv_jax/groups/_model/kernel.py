"""The MLP's training loss, with its gradient from a native kernel: `kernel.cc` or `kernel.cu`."""

import functools
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from repuniv_jax.groups._model import gpu_kernel
from repuniv_jax.groups._model.folded import FoldedMLP, fold_mlp, folds_fully
from repuniv_jax.groups._model.gpu_kernel import Strips
from repuniv_jax.groups._model.loss import Examples, folded_loss, minibatch
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import ACTIVATIONS, Data, Params, on_cpu, register_kernel

_SOURCE, _SYMBOL = Path(__file__).with_suffix(".cc"), "MlpGradient"


def covers(settings: GroupSettings) -> bool:
    own_lookup = "scatter" if on_cpu() else "matmul"
    asks_for_xla = (
        settings.embedding_grad not in ("auto", own_lookup) or settings.block_rows != "auto"
    )
    is_its_model = settings.model == "mlp" and folds_fully(settings)
    if not is_its_model or settings.loss_name != "cross_entropy" or asks_for_xla:
        return False
    return not jax.config.values["jax_enable_x64"] and (on_cpu() or gpu_kernel.covers(settings))


def load(settings: GroupSettings) -> str:
    if on_cpu():  # each activation has code of its own, and so needs a check of its own
        return f"{register_kernel(_SOURCE, _SYMBOL)} {settings.activation}"
    return gpu_kernel.kernel_for(settings.group.order).build()


def arranged(settings: GroupSettings, data: Data) -> Data:
    if on_cpu():
        return data
    return data | {"strips": gpu_kernel.in_strips(settings.group.order, data["train_examples"])}


def training_loss(
    settings: GroupSettings, params: Params, data: Data, key: PRNGKeyArray
) -> Float[Array, ""]:
    examples = minibatch(settings, data["train_examples"], key)
    return _loss(settings, fold_mlp(settings, params), examples, data.get("strips"))


def cpu_gradient(activation: str, network: FoldedMLP, examples: Examples) -> FoldedMLP:
    shapes = [jax.ShapeDtypeStruct(weights.shape, weights.dtype) for weights in network]
    call = jax.ffi.ffi_call(_SYMBOL, shapes, vmap_method="sequential")
    number = np.int32(list(ACTIVATIONS).index(activation))
    return FoldedMLP(*call(*network, examples.astype(np.int32), activation=number))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loss(
    settings: GroupSettings, network: FoldedMLP, examples: Examples, strips: Strips | None
) -> Float[Array, ""]:
    # The value is JAX's. A training step never reads it, so it is never computed there.
    return folded_loss(settings, network, examples)


def _loss_and_gradient(
    settings: GroupSettings, network: FoldedMLP, examples: Examples, strips: Strips | None
) -> tuple[Float[Array, ""], FoldedMLP]:
    if strips is None:
        gradient = cpu_gradient(settings.activation, network, examples)
    else:
        gradient = gpu_kernel.gradient(network, strips)
    return folded_loss(settings, network, examples), gradient


_loss.defvjp(
    _loss_and_gradient,
    lambda _, gradient, scale: (jax.tree.map(lambda leaf: scale * leaf, gradient), None, None),
)
