"""Reading and replacing a forward pass's activations, as TransformerLens's hooks do."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from repuniv_jax._core.errors import InputError, suggest

Hook = Callable[[str, Array], Array]
"""A forward pass hands it each activation with its name, and goes on with what it returns."""
Cache = dict[str, Array]
"""Activations by name."""
Replacements = Mapping[str, Any] | Iterable[tuple[str, Any]]
"""By an activation's name, an array to put in its place, or a function from it to such an array."""


def no_hook(name: str, activation: Array) -> Array:
    """The `Hook` that changes nothing."""
    return activation


def within(prefix: str, hook: Hook) -> Hook:
    """A hook for one part of a network, such as `blocks.0`: it puts that before each name."""
    return lambda name, activation: hook(f"{prefix}.{name}", activation)


def run_hooked(forward: Callable[[Hook], Array], hooks: Replacements = ()) -> tuple[Array, Cache]:
    """Run a function from a `Hook` to the logits, and return them with all activations.

    It is pure. Several replacements for one name are applied in turn, and the activation is kept as
    it is after them. A name that the network does not have raises an `InputError`.
    """
    listed = list(hooks.items() if isinstance(hooks, Mapping) else hooks)
    cache: Cache = {}

    def hook(name: str, activation: Array) -> Array:
        for replacement in (x for wanted, x in listed if wanted == name):
            activation = _replaced(name, activation, replacement)
        cache[name] = activation
        return activation

    logits = forward(hook)
    if unknown := [name for name, _ in listed if name not in cache]:
        raise InputError(f"This network has no hook '{unknown[0]}'. {suggest(unknown[0], cache)}")
    return logits, cache


def _replaced(name: str, activation: Array, replacement: Any) -> Array:
    new = replacement(activation) if callable(replacement) else replacement
    try:
        return jnp.broadcast_to(jnp.asarray(new, activation.dtype), activation.shape)
    except (ValueError, TypeError):
        given = "None" if new is None else f"shape {jnp.shape(new)}"
        raise InputError(
            f"The hook on {name} gave {given}. Return an array of shape {activation.shape}."
        ) from None
