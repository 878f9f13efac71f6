"""Optimisers that are given from Python."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import optax
from jaxtyping import Array, Float

from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.training_settings import takes


def adopted(
    given: Any, rate: Callable[[Array], Float[Array, ""]], weight_decay: Float[Array, ""]
) -> optax.GradientTransformationExtraArgs:
    """A transformation, an object that acts as one, or a function that makes either."""
    if callable(given):
        decay = {"weight_decay": weight_decay} if takes(given, "weight_decay") else {}
        with _refusing_what_fails():
            given = given(learning_rate=rate, **decay)

    def init(params: Any) -> optax.OptState:
        with _refusing_what_fails():
            state = given.init(params)
        if isinstance(state, optax.LookaheadState):
            raise InputError(
                "optax.lookahead needs two copies of the weights, and a run has one. Give the "
                "optimiser that it wraps."
            )
        return jax.tree.map(_as_numbers, state)

    def update(gradient: Any, state: optax.OptState, params: Any, **offered: Any) -> Any:
        with _refusing_what_fails():
            wanted = {name: x for name, x in offered.items() if takes(given.update, name)}
            state = jax.tree.map(_as_given, state, given.init(params))
            updates, state = given.update(gradient, state, params, **wanted)
            return updates, jax.tree.map(_as_numbers, state)

    return optax.GradientTransformationExtraArgs(init, update)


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
