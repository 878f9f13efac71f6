"""Settings as they are typed, parsed into values and grids."""

import re
from collections.abc import Mapping
from dataclasses import Field
from pathlib import Path
from typing import Any

from repuniv_jax._config.beginnings import SavedWeights
from repuniv_jax._config.declared import Invocation, Seeds
from repuniv_jax._config.values import FROM_PYTHON, Named, is_copy, label, to_plain
from repuniv_jax._core.advice import advice_on_value
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import is_file
from repuniv_jax._core.settings import (
    check_names,
    fields_of,
    parse_value,
    split_list,
)
from repuniv_jax._store.folder import Folder

Layer = dict[str, list[Any]]
"""Settings with their parsed values. More than one value makes a grid."""


def parse_layer(
    fields: Mapping[str, Field], raw: Mapping[str, Any], folder: Path | None = None
) -> Layer:
    """Parse settings as typed. Files that they name are looked for in `folder` first."""
    seeds = fields_of(Seeds)
    check_names(raw, {**fields, **seeds, **fields_of(Invocation)})
    layer = {}
    for name, value in raw.items():
        if name not in seeds and name not in fields:
            raise InputError(f"{name} holds for a whole sweep. Move it out of the arm.")
        field = seeds.get(name) or fields[name]
        try:
            if name in seeds:
                layer[name] = [parse_value(field, value)]
            else:
                layer[name] = _grid(field, value, folder)
        except InputError as error:
            raise InputError(_with_advice(error, field, value)) from None
    return layer


def _told_apart(values: list[Any]) -> list[Any]:
    """Number the objects from Python that have a namesake, as optax's optimisers all do, and
    different weights from files of one name."""
    names = [str(label(value)) for value in values]
    told = []
    for place, (value, name) in enumerate(zip(values, names, strict=True), start=1):
        is_own_weights = isinstance(value, SavedWeights) and values.count(value) == 1
        has_namesake = (name.startswith(FROM_PYTHON) or is_own_weights) and names.count(name) > 1
        told.append(Named(value, f"{name}#{place}") if has_namesake else value)
    return told


def _as_first_named(value: Any, setting: str, folder: Path | None) -> Any:
    """A sweep folder's copy of a file has a plainer name than the one that its runs go by."""
    if folder and is_copy(to_plain(value)) and Folder(folder).index.exists():
        for run in Folder(folder).read_index():
            if run["settings"].get(setting) == to_plain(value) and setting in run["swept"]:
                return Named(value, run["swept"][setting])
    return value


def comma_notices(fields: Mapping[str, Field], raw: Mapping[str, Any]) -> list[str]:
    """A notice for each list of values that may have been meant as one number."""
    return [
        f"{name}={raw[name]} lists {len(split_list(raw[name]))} values. For one number, write "
        f"{name}={one}."
        for name, field in {**fields, **fields_of(Seeds)}.items()
        if (one := _as_one_number(field, raw.get(name)))
    ]


def _with_advice(error: InputError, field: Field, value: Any) -> str:
    if advice := advice_on_value(field.name, value):
        return f"{field.name}={shorten(value)}: {advice}"
    if one := _as_one_number(field, value):
        return f"{error} For one number, write {field.name}={one}."
    return str(error)


def _as_one_number(field: Field, value: Any) -> str:
    """`2,500` as `2_500` and `0,5` as `0.5`, as far as the setting takes those."""
    typed = value.strip() if isinstance(value, str) else ""
    readings = []
    if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", typed):
        whole = typed.replace(",", "_")
        if _parsed_or_none(field, whole) is not None:
            readings.append(whole)
    if re.fullmatch(r"[0-9]+,[0-9]+([eE]-?[0-9]+)?", typed):
        decimal = typed.replace(",", ".")
        if isinstance(_parsed_or_none(field, decimal), float):
            readings.append(decimal)
    return " or ".join(readings)


def _parsed_or_none(field: Field, typed: str) -> Any:
    try:
        return parse_value(field, typed)
    except InputError:
        return None


def _grid(field: Field, value: Any, folder: Path | None) -> list[Any]:
    items = _items(field, value, folder)
    parsed = [parse_value(field, item) for item in items]
    parsed = _told_apart([_as_first_named(value, field.name, folder) for value in parsed])
    if len({str(label(item)) for item in parsed}) < max(len(items), 1):
        raise InputError(f"{field.name}={shorten(value)}: list one or more values, each once.")
    return parsed


def _items(field: Field, value: Any, folder: Path | None) -> list[Any]:
    """The values of a grid, unparsed."""
    if field.metadata["takes_files"] and isinstance(value, str | Path):
        for path in ([folder / value] if folder else []) + [Path(value)]:
            if "." in path.name and is_file(path):
                return [path]
    if isinstance(field.default, tuple):  # so a tuple is one value
        return value if isinstance(value, list) else [value]
    if whole := _as_one_name(field, value):
        return [whole]
    if isinstance(value, str):
        if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})*,0[0-9]{2}", value.strip()):
            raise InputError(f"{field.name}={value}: a comma makes a grid.")
        value = split_list(value)
        if len(value) == 1:
            return value
    if type(value) not in (list, tuple):
        return [value]
    if any(isinstance(item, list) and not _as_one_name(field, item) for item in value):
        return [value]
    return [one for item in value for one in _items(field, item, folder)]


def _as_one_name(field: Field, value: Any) -> str | None:
    """`[3,2]` is no list if the setting takes it whole, and does not take 3."""
    typed = f"[{','.join(map(str, value))}]" if isinstance(value, list) else value
    if not (isinstance(typed, str) and re.fullmatch(r"\[[0-9, ]+\]", typed)):
        return None
    is_a_list = _parsed_or_none(field, split_list(typed)[0]) is not None
    return None if is_a_list or _parsed_or_none(field, typed) is None else typed


def plain_layer(layer: Layer) -> dict[str, Any]:
    plain = {}
    for name, values in layer.items():
        convert = _plain_seeds if name in fields_of(Seeds) else to_plain
        plain[name] = convert(values[0]) if len(values) == 1 else [convert(x) for x in values]
    return plain


def _plain_seeds(seeds: tuple[int, ...] | None) -> Any:
    if seeds is None:
        return label(None)
    return len(seeds) if seeds == tuple(range(len(seeds))) else list(seeds)
