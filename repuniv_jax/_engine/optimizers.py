"""From settings to an optax optimiser."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from repuniv_jax._core.training_settings import Training
from repuniv_jax._engine.own_optimizers import adopted
from repuniv_jax._engine.packing import Packed
from repuniv_jax._engine.soap import scale_by_soap

Scalar = Float[Array, ""]


def make_optimizer(
    training: Training, lr: Scalar, weight_decay: Scalar
) -> optax.GradientTransformationExtraArgs:
    """The optimiser of one run. Its `update` takes the extra arguments that `Learner` offers.

    One that is given by name works on packed weights.
    """
    rate = _schedule(training, lr)
    if isinstance(training.optimizer, str):
        core = _counting_by_step(_named(training, rate, weight_decay))
    else:
        core = adopted(training.optimizer, rate, weight_decay)
    clip = optax.clip_by_global_norm(training.clip) if training.clip else optax.identity()
    return optax.chain(clip, core)


def _counting_by_step(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Read `step` where `inner` would count for itself. Each count would cost a kernel."""

    def with_counts(state: optax.OptState, counts: optax.OptState) -> optax.OptState:
        return jax.tree.map(lambda x, count: count if x.dtype == jnp.int32 else x, state, counts)

    def update(updates: Any, state: optax.OptState, params: Any, *, step: Array, **_: Any) -> Any:
        counted = with_counts(state, jax.tree.map(lambda _: step, state))
        updates, updated = inner.update(updates, counted, params, step=step)
        return updates, with_counts(updated, state)

    return optax.GradientTransformationExtraArgs(inner.init, update)


def _schedule(training: Training, peak: Scalar) -> Callable[[Array], Scalar]:
    warmup, steps = training.warmup_steps, max(training.steps, 1)

    def rate(step: Array) -> Scalar:
        scaled = peak * jnp.minimum(1, (step + 1) / warmup) if warmup else peak
        if training.schedule == "linear":
            return scaled * jnp.minimum(1, 2 * (1 - step / steps))
        if training.schedule == "cosine":
            progress = jnp.maximum(0, step - warmup) / max(steps - warmup, 1)
            return scaled * (1 + jnp.cos(jnp.pi * progress)) / 2
        return scaled

    return rate


def _named(
    training: Training, rate: Callable, weight_decay: Scalar
) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(training.beta1, training.beta2, training.eps)
    decay, descend = optax.add_decayed_weights(weight_decay), optax.scale_by_learning_rate(rate)
    match training.optimizer:
        case "adamw":
            return optax.chain(adam, decay, descend)
        case "adam":
            return optax.chain(decay, adam, descend)
        case "sgd":
            return optax.chain(decay, optax.trace(training.beta1), descend)
        case "muon":
            orthogonalise = optax.contrib.scale_by_muon(
                beta=training.beta1, weight_dimension_numbers=_last_two_axes
            )
            for_matrices = optax.chain(orthogonalise, optax.stateless_with_tree_map(_by_shape))
        case _:
            for_matrices = scale_by_soap(training.beta1, training.beta2, training.eps)

    for_others = optax.chain(adam, optax.scale(training.adam_lr_scale))
    split = optax.partition({"matrix": for_matrices, "other": for_others}, _kinds)
    return optax.chain(split, decay, descend)


def _by_shape(update: Float[Array, "... inputs outputs"], _: Any) -> Float[Array, "..."]:
    """Muon's factor, which makes the change in each output the same for any matrix's shape."""
    inputs, outputs = update.shape[-2:]
    return update * max(1, outputs / inputs) ** 0.5


def _kinds(params: Packed) -> Packed:
    return Packed(("matrix",) * len(params.matrices), ("other",) * len(params.others))


def _last_two_axes(params: Packed) -> Packed:
    return jax.tree.map(
        lambda w: optax.contrib.MuonDimensionNumbers(w.ndim - 2, w.ndim - 1), params
    )
