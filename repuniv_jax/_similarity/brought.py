"""Networks that a user brings from anywhere, as stacks of one."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from repuniv_jax._core.batches import Batch
from repuniv_jax._core.errors import InputError, blaming, suggest
from repuniv_jax._core.networks import Hook
from repuniv_jax._core.task import Params
from repuniv_jax._similarity.hooking import numbering, run_anywhere
from repuniv_jax._similarity.networks import Model, Networks

LayerNames = Sequence[str] | Mapping[str, Sequence[str]] | None

_A_NETWORK = "a torch.nn.Module, or a pair (forward, params) with forward(params, x, hook)"


def by_their_names(networks: Any, argument: str) -> dict[str, Any]:
    if isinstance(networks, Mapping):
        named = {str(name): network for name, network in networks.items()}
    elif isinstance(networks, list | tuple) and not _is_a_pair(networks):
        named = {f"network{number}": network for number, network in enumerate(networks)}
    else:
        named = {}
    if len(named) < 2:
        raise InputError(
            f"{argument} must be a list of two networks or more, or a dict of them by name. Each "
            f"is {_A_NETWORK}."
        )
    return named


def layers_by_name(layers: LayerNames, names: Sequence[str]) -> dict[str, Sequence[str] | None]:
    """None leaves the choice to us."""
    given: Any = layers if isinstance(layers, Mapping) else dict.fromkeys(names, layers)
    chosen: dict[str, Any] = dict.fromkeys(names)
    for name, own in given.items():
        if str(name) not in names:
            raise InputError(f"layers names no network '{name}'. {suggest(str(name), names)}")
        if isinstance(own, str):
            own = [own]
        if own is not None and not all(isinstance(layer, str) for layer in own):
            raise InputError("layers lists names, as in ['blocks.0', 'blocks.1'].")
        chosen[str(name)] = own
    return chosen


def as_networks(name: str, network: Any, layers: Sequence[str] | None, x: Batch) -> Networks:
    with blaming(f"The network {name} cannot be compared"):
        if _is_a_module(network):
            from repuniv_jax._similarity.torch_modules import ModuleForward

            return Networks(Model(ModuleForward(network, layers, x)), (), [name])
        if not _is_a_pair(network):
            raise InputError(f"It is a {type(network).__name__}. Give {_A_NETWORK}.")
        forward, params = network
        leaves, structure = jax.tree.flatten(params)
        others = tuple(None if _is_array(leaf) else leaf for leaf in leaves)
        model = Model(
            _Forward(forward, structure, others), None if layers is None else tuple(layers)
        )
        networks = Networks(model, [leaf[None] for leaf in leaves if _is_array(leaf)], [name])
        networks.traced(x)
        return networks


@dataclass(frozen=True)
class _Forward:
    """It takes only the arrays. An equinox module has functions among its leaves too."""

    forward: Callable
    structure: Any
    others: tuple[Any, ...]  # None in the place of each array

    def __hash__(self) -> int:
        return hash(self.structure)  # a bound method of a module may have no hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Forward) or self.forward is not other.forward:
            return False
        return (self.structure, self.others) == (other.structure, other.others)

    def __call__(self, arrays: Params, x: Batch, hook: Hook) -> Array:
        remaining = iter(arrays)
        leaves = [next(remaining) if other is None else other for other in self.others]
        params = jax.tree.unflatten(self.structure, leaves)
        if len(inspect.signature(self.forward).parameters) == 2:
            return self.forward(params, x)
        return run_anywhere(lambda mark: self.forward(params, x, mark), numbering(hook))


def _is_a_module(network: Any) -> bool:
    """Whoever has one has imported PyTorch, so we need not."""
    return "torch" in sys.modules and isinstance(network, sys.modules["torch"].nn.Module)


def _is_a_pair(network: Any) -> bool:
    if not isinstance(network, tuple | list) or len(network) != 2:
        return False
    return callable(network[0]) and not _is_a_module(network[0])


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)
