"""What a network is written with: hooks into its forward pass, and its initial weights."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray

from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.task import Params

Hook = Callable[[str, Array], Array]
"""A forward pass hands it each activation with its name, and goes on with what it returns."""
Cache = dict[str, Array]
"""Activations by name."""
Replacements = Mapping[str, Any] | Iterable[tuple[str, Any]]
"""By an activation's name, an array to put in its place, or a function from it to such an array."""

Path = tuple[str, ...]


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


def normal_weight(module: nn.Module, name: str, shape: tuple[int, ...], std: float) -> Any:
    """Declare a module's weight, which starts out normally distributed."""
    module.sow("stds", name, std)
    return module.param(name, nn.initializers.normal(std), shape)


def draw_weights(model: nn.Module, key: PRNGKeyArray, *inputs: Array) -> Params:
    """`model.init(key, *inputs)["params"]`, with one draw for all weights of a shape and scale.

    The model declares its weights by `normal_weight`. Only the shapes of `inputs` matter.

    Flax derives a key and draws from it for each array apart. A compiler then meets the random
    number generator twice for every array, which takes it longer than the whole training step.
    """
    declared = model.init(key, *inputs, mutable=["params", "stds"])
    params, stds = flatten_dict(declared["params"]), flatten_dict(declared["stds"])
    alike = defaultdict(list)
    for path, (std,) in stds.items():
        alike[params[path].shape, std].append(path)

    salts = dict(_salts(declared["params"]))
    in_order = np.array([salts[path] for paths in alike.values() for path in paths], np.uint32)
    keys, used = jax.vmap(jax.random.fold_in, (None, 0))(key, in_order), 0
    for (shape, std), paths in alike.items():
        draw = jax.vmap(nn.initializers.normal(std), (0, None))
        params.update(zip(paths, draw(keys[used : used + len(paths)], shape), strict=True))
        used += len(paths)
    return unflatten_dict(params)


def _salts(params: Any, module: Path = ()) -> Iterator[tuple[Path, int]]:
    """What Flax folds into the key for each array: a hash of its module and its place there."""
    arrays = [name for name, value in params.items() if not isinstance(value, dict)]
    for place, name in enumerate(arrays, start=1):
        digest = hashlib.sha1("".join(module).encode() + bytes([place])).digest()
        yield (*module, name), int.from_bytes(digest[:4])
    for name in params.keys() - arrays:
        yield from _salts(params[name], (*module, name))
