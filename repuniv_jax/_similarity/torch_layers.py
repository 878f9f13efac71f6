"""Which submodules of a PyTorch module to probe, and where their neurons lie."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import nn

from repuniv_jax._core.errors import InputError, suggest

_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
_NOT_NEURONS = nn.MultiheadAttention, nn.Softmax, nn.LogSoftmax, nn.Softmax2d


class Site(NamedTuple):
    name: str
    module: nn.Module
    is_input: bool = False  # whether to probe what goes into the module, and not what comes out


def named_sites(root: nn.Module, names: Sequence[str]) -> list[Site]:
    """A name may leave out its first parts, so `mlp` also means `blocks.0.mlp`."""
    modules = {name: module for name, module in root.named_modules() if name}
    chosen: dict[str, nn.Module] = {}
    for wanted in names:
        found = [name for name in modules if f".{name}".endswith(f".{wanted}")]
        if wanted in modules:
            found = [wanted]
        if not found:
            raise InputError(f"It has no submodule '{wanted}'. {suggest(wanted, modules)}")
        chosen |= {name: modules[name] for name in found}
    return [Site(name, module) for name, module in chosen.items()]


def usual_sites(root: nn.Module) -> list[Site]:
    """Its blocks. Without any, its activation functions, or else what its later layers read."""
    kinds = Counter(type(module) for module in root.modules())
    blocks = list(_blocks(root, "", kinds, in_a_list=True))
    blocks = blocks or list(_blocks(root, "", kinds, in_a_list=False))
    if blocks:
        return blocks
    activations = [Site(name, x) for name, x in root.named_modules() if name and _is_activation(x)]
    if activations:
        return activations
    layers = [(name, x) for name, x in root.named_modules() if has_matrix(x)]
    return [Site(f"input of {name}", module, is_input=True) for name, module in layers[1:]]


def has_matrix(module: nn.Module) -> bool:
    return any(weights.ndim > 1 for weights in module.parameters(recurse=False))


def has_channels_first(activation: torch.Tensor, last_layer: nn.Module | None) -> bool:
    """`last_layer` is the last one with a matrix that ran before it."""
    if activation.ndim < 3:
        return False
    channels = getattr(last_layer, "out_channels", None)
    if channels:
        return activation.shape[1] == channels
    width = getattr(last_layer, "out_features", None)
    return activation.ndim > 3 and activation.shape[1] == width != activation.shape[-1]


def _blocks(parent: nn.Module, prefix: str, kinds: Counter, *, in_a_list: bool) -> Iterator[Site]:
    """The outermost modules that are made of layers, and of which there are several."""
    for name, child in parent.named_children():
        is_made_of_layers = any(map(has_matrix, list(child.modules())[1:]))
        is_repeated = kinds[type(child)] > 1 and not isinstance(child, _CONTAINERS)
        if isinstance(parent, nn.ModuleList):
            is_repeated = not isinstance(child, nn.ModuleList | nn.ModuleDict)
        is_placed = isinstance(parent, _CONTAINERS) or not in_a_list
        if is_made_of_layers and is_repeated and is_placed:
            yield Site(prefix + name, child)
        else:
            yield from _blocks(child, f"{prefix}{name}.", kinds, in_a_list=in_a_list)


def _is_activation(module: nn.Module) -> bool:
    return "activation" in type(module).__module__ and not isinstance(module, _NOT_NEURONS)
