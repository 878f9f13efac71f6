"""Parsed values to and from the plain form in which a sweep folder records them."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass
from pathlib import Path
from typing import Any

from repuniv_jax._core.settings import defaults_of_additions, fields_of
from repuniv_jax._core.task import Task

_COPIES = "tables"  # the folder's own copies of values that came from files
FROM_PYTHON = "python:"


@dataclass(frozen=True)
class Named:
    """A value in a grid, with the name that its runs go by."""

    value: Any
    name: str

    def __str__(self) -> str:
        return self.name


def bare(value: Any) -> Any:
    if isinstance(value, Named):
        return value.value
    return value


def label(value: Any) -> Any:
    """A value as it appears in runs.csv and in messages."""
    if value is None:
        return "none"
    if isinstance(value, bool | int | float | str):
        return value
    has_a_name = type(value).__str__ is not object.__str__ and not callable(value)
    if has_a_name or type(value) is tuple:
        return str(value)
    return describe_object(value)


def describe_object(value: Any) -> str:
    """A name for a task, optimiser or measure from Python that is the same in every process."""
    if isinstance(value, tuple) and not isinstance(value, Task):
        value = getattr(value, "update", value)  # an optax transformation goes by this function
    text = getattr(value, "__qualname__", None) or repr(value)
    if dataclasses.is_dataclass(value):
        fields = fields_of(type(value))
        for name, default in defaults_of_additions(fields).items():
            text = re.sub(re.escape(f", {fields[name].name}={default!r}") + "(?=[,)])", "", text)
    return FROM_PYTHON + re.sub(r" at 0x[0-9a-f]+", "", text)


def to_plain(value: Any) -> Any:
    """A value as config.yaml holds it. One that came from a file points at the folder's copy."""
    return next(iter(copies_of([bare(value)])), None) or label(value)


def copies_of(values: Iterable[Any]) -> dict[str, Any]:
    """The arrays that `to_plain` refers to, by their place in the folder."""
    # By identity, since a value from a file may equal one that needs no copy.
    distinct = {id(x): x for x in values if hasattr(x, "copy_to_keep")}
    copies = [x.copy_to_keep() for x in distinct.values()]
    return {f"{_COPIES}/{name}": array for name, array in filter(None, copies)}


def plain_defaults_of_additions(fields: Mapping[str, Field]) -> dict[str, Any]:
    return {name: to_plain(value) for name, value in defaults_of_additions(fields).items()}


def from_plain(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """One run's recorded settings, as their parsers take them."""
    return {name: folder / value if is_copy(value) else value for name, value in values.items()}


def is_copy(plain: Any) -> bool:
    return bool(re.fullmatch(rf"{_COPIES}/.*\.np[yz]", str(plain)))
