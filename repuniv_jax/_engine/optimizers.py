"""From settings, or from an optimiser that is given in Python, to the optimiser of one run."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from repuniv_jax._config.declared import Training, takes
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._engine.packing import Packed
from repuniv_jax._engine.soap import scale_by_soap

Scalar = Float[Array, ""]


def make_optimizer(
    training: Training, lr: Scalar, weight_decay: Scalar
) -> optax.GradientTransformationExtraArgs:
    """The optimiser of one run. Its `update` takes the extra arguments that `step` offers.

    One that is given by name works on packed weights.
    """
    rate = _schedule(training, lr)
    if isinstance(training.optimizer, str):
        core = _counting_by_step(_named(training, rate, weight_decay))
    else:
        core = _adopted(training.optimizer, rate, weight_decay)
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


def _adopted(
    given: Any, rate: Callable[[Array], Float[Array, ""]], weight_decay: Float[Array, ""]
) -> optax.GradientTransformationExtraArgs:
    """A transformation, an object that acts as one, or a function that makes either."""

    def made_at(step: Array | int) -> Any:
        if not callable(given):
            return given
        decay = {"weight_decay": weight_decay} if takes(given, "weight_decay") else {}
        # The rate goes by our step. An optimiser's own count may lag, as under optax.MultiSteps.
        return given(learning_rate=lambda _: rate(jnp.asarray(step)), **decay)

    def init(params: Any) -> optax.OptState:
        with _refusing_what_fails():
            state = made_at(0).init(params)
        if isinstance(state, optax.LookaheadState):
            raise InputError(
                "optax.lookahead needs two copies of the weights, and a run has one. Give the "
                "optimiser that it wraps."
            )
        return jax.tree.map(_as_numbers, state)

    def update(gradient: Any, state: optax.OptState, params: Any, **offered: Any) -> Any:
        with _refusing_what_fails():
            made = made_at(offered["step"])
            wanted = {name: x for name, x in offered.items() if takes(made.update, name)}
            state = jax.tree.map(_as_given, state, made.init(params))
            updates, state = made.update(gradient, state, params, **wanted)
            return updates, jax.tree.map(_as_numbers, state)

    return optax.GradientTransformationExtraArgs(init, update)


def to_be_judged(params: Any, state: optax.OptState) -> Any:
    """A schedule-free optimiser takes its gradients at one point, and its result is another."""
    for node in jax.tree.leaves(state, is_leaf=_is_schedule_free):
        if _is_schedule_free(node):
            with _refusing_what_fails():
                return optax.contrib.schedule_free_eval_params(node, params)
    return params


def only_what_judges(state: optax.OptState) -> optax.OptState:
    """The little that `to_be_judged` needs, so that the rest can stay on the device."""
    return list(filter(_is_schedule_free, jax.tree.leaves(state, is_leaf=_is_schedule_free)))


def _is_schedule_free(node: Any) -> bool:
    return isinstance(node, optax.contrib.ScheduleFreeState)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_numbers(leaf: Any) -> Any:
    """A checkpoint cannot hold a random key, which noisy optimisers keep in their state."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _as_given(leaf: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if _is_key(like) else leaf


@contextlib.contextmanager
def _refusing_what_fails() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AttributeError, KeyError) as error:
        raise InputError(
            f"This optimizer cannot train here ({type(error).__name__}: {shorten(error, 200)}). It "
            "is given one network's gradient and weights, and on request value, grad, value_fn "
            "and step. Give one that needs no more."
        ) from error
