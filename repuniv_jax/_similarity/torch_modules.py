"""A PyTorch module as a forward pass with hooks. It is imported only when one is compared."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from repuniv_jax._core import batches
from repuniv_jax._core.batches import Batch
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.networks import Cache, Hook
from repuniv_jax._core.numerics import take
from repuniv_jax._core.task import Params
from repuniv_jax._similarity.hooking import numbering
from repuniv_jax._similarity.networks import Eager
from repuniv_jax._similarity.torch_layers import (
    Site,
    has_channels_first,
    has_matrix,
    named_sites,
    usual_sites,
)

TensorHook = Callable[[str, Tensor], Tensor]

_OPERATIONS_IN_A_BYTE = 128  # which makes a transformer's work about what JAX would count


class ModuleForward(Eager):
    """`x` is a sample of its inputs. Between calls the module is just as it was given."""

    def __init__(self, module: nn.Module, layers: Sequence[str] | None, x: Batch) -> None:
        self._module = module
        self._sites = usual_sites(module) if layers is None else named_sites(module, layers)
        self._axis_of_inputs: dict[str, int] = {}
        self.gives_hidden_states = False
        few, more = (self._layers_on(take(x, np.arange(n) % batches.count(x))) for n in (2, 3))
        for name in few:
            self._axis_of_inputs[name] = _axis_of_inputs(name, few[name], more[name])
        for site in self._sites:
            if layers is not None and site.name not in few:
                raise InputError(f"Its submodule {site.name} is never called. Name one that is.")
        counter = FlopCounterMode(display=False)
        self._layer_shapes = self._layers_on(take(x, slice(2)), counter)
        self._work = max(1, counter.get_total_flops() / 2 / _OPERATIONS_IN_A_BYTE)
        with torch.no_grad():
            self._output_shape = self._run(take(x, slice(2)), lambda _, layer: layer).shape

    def __call__(self, params: Params, x: Batch, hook: Hook) -> Array:
        def through_jax(name: str, layer: Tensor) -> Tensor:
            given = _from_torch(layer)
            returned = hook(name, given)
            if returned is given:
                return layer
            return torch.tensor(np.asarray(returned)).to(layer)

        with torch.no_grad():
            return _from_torch(self._run(x, through_jax))

    def shapes(self, inputs: int) -> tuple[Any, dict[str, Any], float]:
        def for_all(shape: Sequence[int]) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((inputs, *shape[1:]), jnp.float32)

        layers = {name: for_all(shape) for name, shape in self._layer_shapes.items()}
        return for_all(self._output_shape), layers, self._work

    def slopes(
        self, x: Batch, layers: Sequence[str], direction: Array, classes: Array
    ) -> tuple[Cache, Cache]:
        nudges, cache = {}, {}

        def nudge(name: str, layer: Tensor) -> Tensor:
            cache[name] = _from_torch(layer)
            nudges[name] = torch.zeros_like(layer, requires_grad=True)
            return layer + nudges[name]

        with torch.enable_grad():
            outputs = self._run(x, nudge).reshape(*direction.shape[:-1], -1)
            watched = outputs[..., np.array(classes)]
            along = (watched * torch.tensor(np.asarray(direction)).to(watched)).sum()
        wanted = [nudges[name] for name in layers]
        slopes: Sequence[Tensor] = wanted  # zeros, if nothing that is probed reaches the outputs
        if along.requires_grad:
            slopes = torch.autograd.grad(along, wanted, materialize_grads=True)
        return dict(zip(layers, map(_from_torch, slopes), strict=True)), cache

    def _layers_on(self, x: Batch, counter: Any = None) -> dict[str, torch.Size]:
        shapes = {}

        def note(name: str, layer: Tensor) -> Tensor:
            shapes[name] = layer.shape
            return layer

        with torch.no_grad(), counter or contextlib.nullcontext():
            self._run(x, note)
        return shapes

    def _run(self, x: Batch, hook: TensorHook) -> Tensor:
        """The hook gets each layer with the inputs on its first axis, and neurons on its last."""
        layers_run: list[nn.Module | None] = [None]

        def rearranged(name: str, layer: Tensor) -> Tensor:
            if name not in self._axis_of_inputs:
                return hook(name, layer)
            rows = layer.movedim(self._axis_of_inputs[name], 0)
            neurons = 1 if has_channels_first(rows, layers_run[-1]) else -1
            by_input = rows.movedim(neurons, -1)
            shape = by_input.shape
            if len(rows) != batches.count(x):  # a row for each position of each input
                by_input = by_input.reshape(batches.count(x), -1, *shape[1:])
            returned = hook(name, by_input).reshape(shape)
            return returned.movedim(-1, neurons).movedim(0, self._axis_of_inputs[name]).contiguous()

        numbered: Any = numbering(rearranged)  # type: ignore[arg-type]
        with _evaluating(self._module), contextlib.ExitStack() as handles:
            for module in filter(has_matrix, self._module.modules()):
                handle = module.register_forward_hook(lambda ran, *_: layers_run.append(ran))
                handles.enter_context(handle)
            for site in self._sites:
                handles.enter_context(_attach(site, numbered))
            returned = _call(self._module, x)
        self.gives_hidden_states = hasattr(returned, "last_hidden_state")
        outputs = _outputs_in(returned)
        if has_channels_first(outputs, layers_run[-1]):
            return outputs.movedim(1, -1)
        return outputs


@contextlib.contextmanager
def _evaluating(root: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in root.modules()]
    was_fast = torch.backends.mha.get_fastpath_enabled()
    root.eval()
    torch.backends.mha.set_fastpath_enabled(False)  # that path skips hooks
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
        for module, was_training in modes:
            module.training = was_training


def _attach(site: Site, hook: TensorHook) -> Any:
    own = functools.partial(hook, site.name)
    if site.is_input:
        return site.module.register_forward_pre_hook(lambda _, given: _on_first(own, given))
    return site.module.register_forward_hook(lambda _, given, returned: _on_first(own, returned))


def _on_first(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A block may return attention weights or a cache beside its activation."""
    if isinstance(value, Tensor) and value.is_floating_point():
        return change(value)
    if isinstance(value, tuple | list) and value:
        items = [_on_first(change, value[0]), *value[1:]]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict) and value:
        first = next(iter(value))
        value[first] = _on_first(change, value[first])
    return value


def _call(module: nn.Module, x: Batch) -> Any:
    """A dict or a list is spread over the arguments, if the module has those."""
    floats = (weights for weights in module.parameters() if weights.is_floating_point())
    like = next(floats, torch.zeros(0))

    def as_tensor(leaf: Any) -> Tensor:
        tensor = torch.tensor(np.asarray(leaf), device=like.device)
        if tensor.is_floating_point():
            return tensor.to(like.dtype)
        if tensor.dtype == torch.int32:
            return tensor.long()
        return tensor

    given, signature = jax.tree.map(as_tensor, x), inspect.signature(module.forward)
    options = {"use_cache": False} if "use_cache" in signature.parameters else {}
    if isinstance(given, dict) and _binds(signature, (), given):
        return module(**options | given)
    if isinstance(given, tuple | list) and _binds(signature, given, {}):
        return module(*given)
    return module(given, **options)


def _binds(signature: inspect.Signature, positional: Sequence, named: Mapping) -> bool:
    try:
        signature.bind(*positional, **named)
    except TypeError:
        return False
    return True


def _outputs_in(returned: Any) -> Tensor:
    """The logits, or else the first tensor that is not a loss."""
    if isinstance(getattr(returned, "logits", None), Tensor):
        return returned.logits
    candidates = [returned]
    if isinstance(returned, Mapping):
        candidates = [returned.get("logits"), *returned.values()]
    elif isinstance(returned, tuple | list):
        candidates = list(returned)
    for candidate in candidates:
        if isinstance(candidate, Tensor) and candidate.ndim > 0:
            return candidate
    raise InputError(
        f"It returns a {type(returned).__name__}. Wrap it so that it returns a tensor."
    )


def _axis_of_inputs(name: str, for_two: Sequence[int], for_three: Sequence[int]) -> int:
    sizes = enumerate(zip(for_two, for_three, strict=False))
    growing = [axis for axis, (two, three) in sizes if two != three]
    if len(growing) != 1 or 3 * for_two[growing[0]] != 2 * for_three[growing[0]]:
        raise InputError(f"Its layer {name} has no row for each input. Name others in layers.")
    return growing[0]


def _from_torch(tensor: Tensor) -> Any:
    """A copy, since a later layer may overwrite it in place."""
    return np.array(tensor.detach().float().cpu().numpy())
