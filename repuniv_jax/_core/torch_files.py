"""Reading PyTorch's pickles without running anything that they name.

Checkpoints often hold objects beside the weights: a config, NumPy's scalars, a path. Each class or
function that PyTorch does not know to be harmless gets a stand-in, which only keeps its arguments.
"""

import contextlib
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from repuniv_jax._core.errors import InputError

_MOST_NESTING = 8


def import_torch(purpose: str) -> ModuleType:
    try:
        import torch
    except ImportError:
        raise InputError(
            f"{purpose} needs PyTorch. Install the torch extra: pip install '.[torch]'."
        ) from None
    return torch


def read_torch(path: Path) -> dict[str, Any]:
    """The file's contents as dicts, lists, arrays and plain values. An object becomes a dict."""
    torch, unknown = import_torch(f"Reading {path.name}"), []
    try:
        with contextlib.suppress(ValueError):  # PyTorch cannot list them for its oldest format
            unknown = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_stand_in(name), name) for name in unknown]):
            saved = _plain(torch.load(path, map_location="cpu", weights_only=True), torch)
        if not isinstance(saved, dict) or "_modules" in saved:
            raise pickle.UnpicklingError
        return saved
    except Exception as error:  # torch raises many kinds for a bad file
        raise InputError(
            f"{path} cannot be read as weights ({type(error).__name__}): it is damaged, or holds "
            "a whole model. Save it with torch.save(model.state_dict(), ...)."
        ) from None


class _Object:
    """Becomes a dict, which PyTorch fills with the attributes. An enum becomes its value."""

    def __new__(cls, *arguments: Any) -> Any:
        if len(arguments) == 1 and isinstance(arguments[0], str | int | float):
            return arguments[0]
        return OrderedDict(value=cls.__name__)


class _FromNumPy:
    """A dtype, a scalar or an array, as NumPy pickles it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments: tuple = arguments
        self.state: tuple = ()

    def __setstate__(self, state: tuple) -> None:
        self.state = state

    def rebuilt(self) -> Any:
        if len(self.arguments) == 2:
            (dtype, content), shape, is_fortran = self.arguments, (), False
        elif len(self.state) == 5:
            _, shape, dtype, is_fortran, content = self.state
        else:
            return str(self.arguments[0])
        if not isinstance(content, bytes):  # an array of objects
            return None
        array = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
        return array.reshape(shape, order="F" if is_fortran else "C")[()]


def _stand_in(name: str) -> type:
    module, _, own_name = name.rpartition(".")
    is_numpys = module.startswith("numpy") and own_name in ("dtype", "scalar", "_reconstruct")
    return _FromNumPy if is_numpys else type(own_name, (_Object,), {})


def _plain(value: Any, torch: ModuleType, depth: int = 0) -> Any:
    if depth > _MOST_NESTING:
        return None
    if torch.is_tensor(value):
        tensor = value.detach()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(value, _FromNumPy):
        value = value.rebuilt()
    if isinstance(value, Mapping):
        entries = {**value, **getattr(value, "__dict__", {})}
        return {str(name): _plain(x, torch, depth + 1) for name, x in entries.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, torch, depth + 1) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value.__name__ if isinstance(value, type) else value
