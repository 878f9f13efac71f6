"""From settings as they are typed to runs: arms, times their grids, times their seeds."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from repuniv_jax._config.declared import MAX_RUNS, Invocation, Seeds
from repuniv_jax._config.values import FROM_PYTHON, Named, bare, is_copy, label, to_plain
from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.files import is_file
from repuniv_jax._core.settings import (
    check_names,
    fields_of,
    name_of,
    parse_value,
    split_list,
)
from repuniv_jax._store.saved_weights import SavedWeights, first_name_of

Layer = dict[str, list[Any]]
"""Settings with their parsed values. More than one value makes a grid."""

Arms = dict[str, Layer]

_MOST_RATIO_IN_A_GRID, _ROUND = 8, 50


@dataclass(frozen=True)
class Run:
    """One network. `swept` holds the settings in which the sweep's runs differ."""

    name: str
    arm: str
    init_seed: int
    split_seed: int
    settings: Mapping[str, Any]
    swept: Mapping[str, Any]
    fork: int = 0  # which of its seed's children it is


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
            _refuse_if_ambiguous(field, value)
        except InputError as error:
            one = _as_one_number(field, value)
            if not one:
                raise
            raise InputError(f"{error} For one number, write {name}={one}.") from None
    return layer


def _told_apart(values: list[Any]) -> list[Any]:
    """Number the objects from Python that have a namesake, as optax's optimisers all do, and
    different weights from files of one name."""
    names = [str(label(value)) for value in values]
    told = []
    for place, (value, name) in enumerate(zip(values, names, strict=True), start=1):
        is_own_weights = isinstance(value, SavedWeights) and values.count(value) == 1
        has_namesake = (name.startswith(FROM_PYTHON) or is_own_weights) and names.count(name) > 1
        if has_namesake:
            told.append(Named(value, f"{name}#{place}"))
        else:
            told.append(value)
    return told


def _as_first_named(value: Any, setting: str, folder: Path | None) -> Any:
    """A sweep's config.yaml names copies of files, and must lead to runs of the same names."""
    plain = to_plain(value)
    if folder and is_copy(plain):
        name = first_name_of(plain, setting, folder)
        if name:
            return Named(value, name)
    return value


def _refuse_if_ambiguous(field: Field, value: Any) -> None:
    """`2,500` may be one number or two. `64,128` is no number that anyone would choose."""
    one = _as_one_number(field, value)
    if not one or field.name == "fork_at":  # which is nearly always a list
        return
    if re.fullmatch(r"0,.*[eE].*|.*,0", value.strip()):  # as numbers, these would be written oddly
        return
    items = [float(item) for item in split_list(value)]
    are_near = 0 < max(items) <= _MOST_RATIO_IN_A_GRID * min(items)
    if "_" in one and are_near and items[-1] % _ROUND:
        return
    raise InputError(
        f"{name_of(field)}={value} may be one number or a list. For a list, write "
        f"{name_of(field)}=[{value.strip()}]."
    )


def _as_one_number(field: Field, value: Any) -> str:
    """`2,500` as `2_500` and `0,5` as `0.5`, as far as the setting takes those."""
    if not isinstance(value, str):
        return ""
    typed = value.strip()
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
    if isinstance(value, range) or getattr(value, "ndim", 0) == 1:  # such as np.logspace gives
        value = np.asarray(value).tolist()
    if field.metadata["takes_files"] and isinstance(value, str | Path):
        for path in ((folder or Path()) / value, Path(value)):
            if "." in path.name and is_file(path):
                return [path]
    if isinstance(field.default, tuple):  # so a tuple is one value
        if isinstance(value, list):
            return value
        return [value]
    whole = _as_one_name(field, value)
    if whole:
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
    if isinstance(value, list):
        value = f"[{','.join(map(str, value))}]"
    if not (isinstance(value, str) and re.fullmatch(r"\[[0-9, ]+\]", value)):
        return None
    takes_an_item = _parsed_or_none(field, split_list(value)[0]) is not None
    if takes_an_item or _parsed_or_none(field, value) is None:
        return None
    return value


def plain_layer(layer: Layer) -> dict[str, Any]:
    plain = {}
    for name, values in layer.items():
        convert = plain_seeds if name in fields_of(Seeds) else to_plain
        if len(values) == 1:
            plain[name] = convert(values[0])
        else:
            plain[name] = [convert(x) for x in values]
    return plain


def plain_seeds(seeds: Sequence[Any] | None) -> Any:
    if seeds is None:
        return label(None)
    if list(seeds) == list(range(len(seeds))):
        return len(seeds)
    return list(seeds)


def parse_arms(fields: Mapping[str, Field], raw: Any, folder: Path) -> Arms:
    if not isinstance(raw, Mapping) or not all(isinstance(x or {}, Mapping) for x in raw.values()):
        raise InputError("Under arms, give each a name and its settings, as in 'slow: {lr: 1e-3}'.")
    for name in raw:
        if not re.fullmatch(r"\w[\w.-]{0,39}", name):
            raise InputError(f"Name the arm '{shorten(name)}' with up to 40 letters and digits.")
    return {name: parse_layer(fields, layer or {}, folder) for name, layer in raw.items()}


def arms_by_name(arms: Arms, wanted: str | Sequence[str]) -> Arms:
    names = split_list(wanted) if isinstance(wanted, str) else list(wanted)
    for name in names:
        if name not in arms:
            hint = suggest(name, arms) if arms else "It has none."
            raise InputError(f"This recipe has no arm '{shorten(name)}'. {hint}")
    return {name: layer for name, layer in arms.items() if name in names}


def apply_typed(arms: Arms, typed: Layer, naming: Sequence[str]) -> tuple[Arms, Layer]:
    """Typed settings override the arms'. But one in `naming` that every arm sets picks arms.

    Returns the arms, and the typed settings that remain to be applied.
    """
    picking = [x for x in naming if arms and x in typed and all(x in own for own in arms.values())]
    for name in picking:
        offered = sorted({str(own[name][0]) for own in arms.values()})
        for wanted in map(str, typed[name]):
            if wanted not in offered:
                raise InputError(f"No arm has {name}={wanted}. {suggest(wanted, offered)}")
        arms = {arm: own for arm, own in arms.items() if bare(own[name][0]) in typed[name]}
    overriding = {name: values for name, values in typed.items() if name not in picking}
    kept = {arm: {k: x for k, x in own.items() if k not in overriding} for arm, own in arms.items()}
    return kept, overriding


def repeated_arms(written: Arms, arms: Arms, shared: Layer) -> dict[str, str]:
    """Each arm that typed settings have left with nothing of its own, and one that it repeats."""
    repeats: dict[str, str] = {}
    for arm in [arm for arm in arms if arms[arm] != written[arm]][::-1]:
        own = shared | arms[arm]
        for other in [x for x in arms if x != arm and x not in repeats]:
            theirs = shared | arms[other]
            has_its_seeds = set(own["seeds"][0]) <= set(theirs["seeds"][0])
            if has_its_seeds and own | {"seeds": None} == theirs | {"seeds": None}:
                repeats[arm] = other
    return repeats


def make_runs(shared: Layer, arms: Mapping[str, Layer], names: Sequence[str]) -> list[Run]:
    """Every run, with the seed varying fastest. `names` are the settings that a run has."""
    layers = {arm: shared | own for arm, own in (arms or {"": {}}).items()}
    count = sum(math.prod(map(len, x.values())) * _runs_of_a_point(x) for x in layers.values())
    if count > MAX_RUNS:
        raise InputError(f"This makes {count:,} runs; the limit is {MAX_RUNS:,}. Split it up.")
    points = [point for arm, layer in layers.items() for point in points_of(arm, layer)]
    varying = [x for x in names if len({str(label(values[x])) for _, values in points}) > 1]
    runs = []
    for arm, values in points:
        settings = {name: bare(values[name]) for name in names}
        for tag, init_seed, split_seed in _seed_pairs(values):
            swept = {name: label(values[name]) for name in varying}
            if values["init_seeds"] or values["split_seeds"]:
                swept |= {"init_seed": init_seed, "split_seed": split_seed}
            name = f"{arm}_{tag}" if arm else tag
            run = Run(name, arm or "all", init_seed, split_seed, settings, swept)
            if settings["fork_at"] is None:
                runs.append(run)
            else:
                runs += _children(run)
    return runs


def _children(run: Run) -> list[Run]:
    swept = {**run.swept, "fork_at": run.settings["fork_at"]}
    return [
        dataclasses.replace(run, name=f"{run.name}_fork{k}", swept=swept | {"fork": k}, fork=k)
        for k in range(run.settings["forks"])
    ]


def points_of(arm: str, layer: Layer) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination of values, named by its arm and its place in the grid."""
    for combination in itertools.product(*layer.values()):
        values = dict(zip(layer, combination, strict=True))
        parts = [f"{name}={label(values[name])}" for name in layer if len(layer[name]) > 1]
        yield "_".join(filter(None, [arm, *parts])), values


def _runs_of_a_point(layer: Layer) -> int:
    inits, splits = layer["init_seeds"][0], layer["split_seeds"][0]
    runs = len(layer["seeds"][0])
    if inits or splits:
        runs = len(inits or [0]) * len(splits or [0])
    if layer["fork_at"] != [None]:
        runs *= max(layer["forks"])
    return runs


def _seed_pairs(values: Mapping[str, Any]) -> list[tuple[str, int, int]]:
    inits, splits = values["init_seeds"], values["split_seeds"]
    if inits or splits:
        return [(f"init{i}_split{s}", i, s) for i in inits or [0] for s in splits or [0]]
    return [(f"seed{seed}", seed, seed) for seed in values["seeds"]]
