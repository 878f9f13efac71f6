"""Parsed values to and from the plain form in which a sweep folder records them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from repuniv_jax._config.table import Invocation, Seeds, run_fields
from repuniv_jax._errors import InputError, shorten
from repuniv_jax._files import is_file
from repuniv_jax._settings import check_names, fields_of, parse_value, split_list
from repuniv_jax._task import Task
from repuniv_jax.groups._group import Group
from repuniv_jax.groups._spec import make_group
from repuniv_jax.subleq._machine import Machine

Layer = dict[str, list[Any]]
"""Settings with their parsed values. More than one value makes a grid."""


def parse_layer(task: str, raw: Mapping[str, Any], folder: Path | None = None) -> Layer:
    """Parse settings as typed. Table files are looked for in `folder` first."""
    sweepable, seeds = run_fields(task), fields_of(Seeds)
    check_names(raw, sweepable | seeds | fields_of(Invocation))
    layer = {}
    for name, value in raw.items():
        if name in seeds:
            layer[name] = [parse_value(seeds[name], value)]
        elif name in sweepable:
            items = _items(name, value, folder)
            layer[name] = [parse_value(sweepable[name], item) for item in items]
            if len({str(label(item)) for item in layer[name]}) < max(len(items), 1):
                raise InputError(f"{name}={shorten(value)}: list one or more values, each once.")
        else:
            raise InputError(f"{name} holds for a whole sweep. Move it out of the arm.")
    return layer


def _items(name: str, value: Any, folder: Path | None) -> list[Any]:
    if name == "group" and isinstance(value, str | Path):
        for path in ([folder / value] if folder else []) + [Path(value)]:
            if "." in path.name and is_file(path):
                return [path]
    if isinstance(value, str):
        if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})*,0[0-9]{2}", value.strip()):
            fix = value.replace(",", "_")
            raise InputError(f"{name}={value}: a comma makes a grid. Write {fix}, or use a '.'.")
        value = split_list(value)
        if len(value) == 1:
            return value
    if type(value) not in (list, tuple) or any(isinstance(item, list) for item in value):
        return [value]
    return [one for item in value for one in _items(name, item, folder)]


def label(value: Any) -> Any:
    """A value as it appears in runs.csv and in messages."""
    if isinstance(value, Group | Machine):
        return str(value)
    if value is None:
        return "none"
    if isinstance(value, tuple) and all(isinstance(seed, int) for seed in value):
        return len(value) if value == tuple(range(len(value))) else list(value)
    if isinstance(value, bool | int | float | str):
        return value
    return describe_object(value)


def describe_object(value: Any) -> str:
    """A name for a task, optimiser or measure from Python that is the same in every process."""
    if isinstance(value, tuple) and not isinstance(value, Task):
        value = value[-1]  # an optax transformation is known by its update function
    text = getattr(value, "__qualname__", None) or repr(value)
    return "python:" + re.sub(r" at 0x[0-9a-f]+", "", text)


def to_plain(value: Any) -> Any:
    """A value as config.yaml holds it. A group from a table points at the folder's own copy."""
    if isinstance(value, Group) and not value.built_in:
        return table_path(value)
    return label(value)


def table_path(group: Group) -> str:
    safe_name = re.sub(r"[^\w.+() -]", "_", group.name)
    return f"tables/{group.fingerprint[:12]}/{safe_name}.npy"


def tables_in(values: Iterable[Any]) -> dict[str, np.ndarray]:
    """The tables that `to_plain` refers to, by their place in the folder."""
    groups = [value for value in values if isinstance(value, Group) and not value.built_in]
    return {table_path(group): group.table.astype(np.int16) for group in groups}


def from_plain(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """One run's recorded settings, with its group read from the folder where it is a table."""
    if str(values.get("group", "")).startswith("tables/"):
        return {**values, "group": make_group(folder / values["group"])}
    return dict(values)
