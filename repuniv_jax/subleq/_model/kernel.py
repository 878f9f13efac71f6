"""The training loss, with its gradient on a CPU from a native kernel: `kernel.cc`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from repuniv_jax.study import ACTIVATIONS, OneOf, Params, choose, register_kernel
from repuniv_jax.subleq._model.loss import Examples, draw_examples, loss_on
from repuniv_jax.subleq._model.transformer import Residual, embed
from repuniv_jax.subleq._settings import NORMS, SubleqSettings

_SOURCE, _SYMBOL = Path(__file__).with_suffix(".cc"), "TransformerGradient"
_WIDEST_VECTOR = 16
_LARGEST_MATRIX = 2**17  # a larger one does not stay in cache, and XLA is then as fast or faster

Flat = Float[Array, "weights"]


def covers(settings: SubleqSettings) -> bool:
    largest = settings.d_model * max(settings.d_model, settings.d_mlp, settings.machine.values)
    suits_it = largest <= _LARGEST_MATRIX and not settings.d_head % _WIDEST_VECTOR
    asks_for_xla = settings.embedding_grad == "matmul" or jax.config.values["jax_enable_x64"]
    return suits_it and not settings.dropout and not asks_for_xla


def load(settings: SubleqSettings) -> str:
    # Each activation and norm has code of its own, and so needs a check of its own.
    return f"{register_kernel(_SOURCE, _SYMBOL)} {settings.activation} {settings.norm}"


def training_loss(
    settings: SubleqSettings, params: Params, key: PRNGKeyArray, step: Int[Array, ""]
) -> Float[Array, ""]:
    examples = draw_examples(settings, key, step)
    flat = jnp.concatenate([x.ravel() for x in _in_the_kernels_order(settings, params)])
    inputs = embed(settings, params, examples.states), flat
    gradient = _gradient(settings, *jax.lax.stop_gradient(inputs), examples)
    tangent_plane = optax.tree.vdot(gradient, inputs)
    # The value is JAX's. A training step never reads it, so it is never computed there.
    value = loss_on(settings, jax.lax.stop_gradient(params), examples, key)
    return value + (tangent_plane - jax.lax.stop_gradient(tangent_plane))


def _in_the_kernels_order(settings: SubleqSettings, params: Params) -> Iterator[Array]:
    def norm(layer: Params, name: str) -> list[Array]:
        ones, given = jnp.ones(settings.d_model), layer.get(name, {})
        return [given.get("scale", ones), given.get("bias", 0 * ones)]

    for block in (params[f"block{layer}"] for layer in range(settings.n_layers)):
        yield from norm(block, "ln1") + norm(block, "ln2")
        for name in ("Q", "K", "V", "O", "in", "out"):
            yield from (block[f"W_{name}"], block[f"b_{name}"])
    yield from norm(params, "ln_final")
    yield from (params["W_U"], params["b_U"])


def _gradient(
    settings: SubleqSettings, stream: Residual, flat: Flat, examples: Examples
) -> tuple[Residual, Flat]:
    _, rows, labels, weights = examples
    if rows is None:
        rows = jax.lax.broadcasted_iota(jnp.int32, labels.shape, 1)
    sizes = [settings.n_layers, settings.n_heads, settings.d_mlp, settings.machine.values]
    kinds = [_number(settings.activation, list(ACTIVATIONS)), _number(settings.norm, NORMS)]
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (stream, flat))
    call = jax.ffi.ffi_call(_SYMBOL, shapes, vmap_method="sequential")
    shares = weights / weights.sum()
    d_stream, d_flat = call(stream, flat, rows, labels, shares, jnp.array(sizes + kinds))
    return d_stream, d_flat


def _number(setting: str | OneOf, options: Sequence[str]) -> Int[Array, ""]:
    return choose(setting, lambda name: jnp.int32(options.index(name)))
