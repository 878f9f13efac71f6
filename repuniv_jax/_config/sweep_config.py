"""A recipe with typed settings on top, resolved into runs."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from repuniv_jax._config import table
from repuniv_jax._config.recipes import find_recipe, read_yaml, shipped_recipes
from repuniv_jax._config.table import CUSTOM, FAMILIES, MAX_RUNS, Invocation, Seeds
from repuniv_jax._config.values import Layer, describe_object, label, parse_layer, to_plain
from repuniv_jax._errors import InputError, shorten, suggest
from repuniv_jax._settings import choice, fields_of, split_list
from repuniv_jax._task import Measure, Task

_NAMING_SETTINGS = ("group", "model")
"""Where every arm of a recipe sets one of these, typing it picks arms instead of changing them."""


@dataclass(frozen=True)
class Run:
    """One network. `swept` holds the settings in which the sweep's runs differ."""

    name: str
    arm: str
    init_seed: int
    split_seed: int
    settings: Mapping[str, Any]
    swept: Mapping[str, Any]


@dataclass(frozen=True)
class SweepConfig:
    recipe: str
    task: str
    settings: Layer
    arms: Mapping[str, Layer]
    invocation: Invocation
    custom_task: Task | None = None
    measures: tuple[Measure, ...] = ()

    @cached_property
    def runs(self) -> list[Run]:
        layers = {arm: self.settings | layer for arm, layer in (self.arms or {"": {}}).items()}
        count = sum(math.prod(map(len, x.values())) * _seed_count(x) for x in layers.values())
        if count > MAX_RUNS:
            raise InputError(f"This makes {count:,} runs; the limit is {MAX_RUNS:,}. Split it up.")
        points = [point for arm, layer in layers.items() for point in _grid(arm, layer)]
        varying = [
            name
            for name in table.run_fields(self.task)
            if len({str(label(values[name])) for _, values in points}) > 1
        ]
        runs = []
        for arm, values in points:
            for declared in table.run_settings(self.task):  # some are bad only together
                declared(**table.pick(declared, values))
            own = {name: values[name] for name in table.run_fields(self.task)}
            for tag, init_seed, split_seed in _seed_pairs(values):
                swept = {name: label(values[name]) for name in varying}
                if values["init_seeds"] or values["split_seeds"]:
                    swept |= {"init_seed": init_seed, "split_seed": split_seed}
                name = f"{arm}_{tag}" if arm else tag
                runs.append(Run(name, arm or "all", init_seed, split_seed, own, swept))
        return runs

    def make_task(self, run: Run) -> Task:
        return self.custom_task or table.make_task(self.task, run.settings)

    def to_plain(self) -> dict[str, Any]:
        """The contents of config.yaml."""
        arms = {arm: _plain_layer(layer) for arm, layer in self.arms.items()}
        from_python = [self.custom_task] * bool(self.custom_task) + list(self.measures)
        extra = {"from_python": [describe_object(x) for x in from_python]} if from_python else {}
        head = {"recipe": self.recipe, "task": self.task}
        return head | _plain_layer(self.settings) | {"arms": arms} | extra

    @property
    def folder(self) -> Path:
        """`out`, or else a folder that the same settings always lead back to."""
        digest = hashlib.sha256(json.dumps(self.to_plain(), sort_keys=True).encode()).hexdigest()
        return Path(self.invocation.out or f"runs/{self.recipe}-{digest[:8]}").expanduser()


def configure(
    recipe: str | Path | None, typed: Mapping[str, Any], measures: Sequence[Measure] = ()
) -> SweepConfig:
    """Resolve and check everything, before any work is done or any folder made."""
    typed = dict(typed)
    task = typed.pop("task", None)
    custom = None if task is None or isinstance(task, str) else _checked_task(task)
    task = CUSTOM if custom else task and _task_name(task)
    name, raw, folder = _read_recipe(recipe, task)
    if task in FAMILIES and task != raw["task"]:
        raise InputError(f"Recipe {name} is for task={raw['task']}. Leave out one of the two.")
    task, raw_arms = task or raw["task"], raw.pop("arms", {})
    del raw["task"]
    if custom:  # only the recipe's training settings apply
        raw, raw_arms = {k: v for k, v in raw.items() if k in _names(task)}, {}

    wanted = typed.pop("arms", None)
    if isinstance(wanted, Mapping):
        raw_arms, wanted = wanted, None
    invocation = table.pick(Invocation, raw | typed)
    recipe_layer, typed_layer = (
        parse_layer(task, {k: v for k, v in layer.items() if k not in invocation}, where)
        for layer, where in ((raw, folder), (typed, None))
    )
    if "seeds" in typed_layer:
        if any(typed_layer.get(crossed, [None])[0] for crossed in ("init_seeds", "split_seeds")):
            raise InputError("Give either seeds, or init_seeds and split_seeds, but not both.")
        typed_layer |= {"init_seeds": [None], "split_seeds": [None]}
    arms = _choose_arms(_parse_arms(task, raw_arms, folder), wanted, typed_layer)
    defaults = {
        k: field.default for k, field in (fields_of(Seeds) | table.run_fields(task)).items()
    }
    settings = parse_layer(task, defaults) | recipe_layer | typed_layer
    config = SweepConfig(name, task, settings, arms, Invocation(**invocation), custom, (*measures,))
    _ = config.runs
    return config


def _names(task: str) -> set[str]:
    return {*table.run_fields(task), *fields_of(Seeds, Invocation)}


def _task_name(value: Any) -> str:
    if value == CUSTOM:
        raise InputError("This sweep's task came from Python. Call run_sweep(task=...) again.")
    try:
        return choice(*FAMILIES)(value)
    except InputError as error:
        raise InputError(f"task={shorten(value)}: {error}") from None


def _checked_task(task: Any) -> Task:
    if isinstance(task, type) or not isinstance(task, Task) or type(task).__hash__ is None:
        raise InputError(
            "task must be a frozen dataclass instance with the methods init, loss and measure."
        )
    return task


def _read_recipe(recipe: str | Path | None, task: str | None) -> tuple[str, dict[str, Any], Path]:
    """The recipe's name, its settings on top of those it builds on, and its folder."""
    path = find_recipe(str(recipe or FAMILIES.get(task or "", FAMILIES["group"]).default_recipe))
    raw, shipped = read_yaml(path), shipped_recipes()
    if raw.pop("from_python", None):
        raise InputError(f"{path} records parts given from Python. Call run_sweep with them again.")
    raw.pop("description", None)
    if "task" in raw:
        raw["task"] = _task_name(raw["task"])
    is_shipped = path in shipped.values()
    family = FAMILIES.get(raw.get("task") or task or "", FAMILIES["group"])
    base = str(raw.pop("recipe", "" if is_shipped else family.default_recipe))
    if is_shipped and not base:
        return path.stem, raw, path.parent
    if base not in shipped:
        raise InputError(f"{path}: there is no recipe '{shorten(base)}'. {suggest(base, shipped)}")
    inherited = _read_recipe(base, None)[1]
    if raw.get("task", inherited["task"]) != inherited["task"]:
        raise InputError(f"{path}: recipe {base} is for task {inherited['task']}. Change either.")
    return path.stem if is_shipped else base, inherited | raw, path.parent


def _parse_arms(task: str, raw: Any, folder: Path) -> dict[str, Layer]:
    if not isinstance(raw, Mapping) or not all(isinstance(x or {}, Mapping) for x in raw.values()):
        raise InputError("Under arms, give each a name and its settings, as in 'slow: {lr: 1e-3}'.")
    for name in raw:
        if not re.fullmatch(r"\w[\w.-]{0,39}", name):
            raise InputError(f"Name the arm '{shorten(name)}' with up to 40 letters and digits.")
    return {name: parse_layer(task, layer or {}, folder) for name, layer in raw.items()}


def _choose_arms(arms: dict[str, Layer], wanted: Any, typed: Layer) -> dict[str, Layer]:
    """The arms asked for, without the settings that typed ones override. Edits `typed`."""
    if wanted is not None:
        names = split_list(wanted) if isinstance(wanted, str) else list(wanted)
        for name in set(names) - set(arms):
            hint = suggest(name, arms) if arms else "It has none."
            raise InputError(f"This recipe has no arm '{shorten(name)}'. {hint}")
        arms = {name: layer for name, layer in arms.items() if name in names}
    for name in _NAMING_SETTINGS:
        if arms and name in typed and all(name in layer for layer in arms.values()):
            values, offered = typed.pop(name), {str(x[name][0]) for x in arms.values()}
            for value in {str(value) for value in values} - offered:
                raise InputError(f"No arm has {name}={value}. {suggest(value, sorted(offered))}")
            arms = {arm: layer for arm, layer in arms.items() if layer[name][0] in values}
    return {arm: {k: v for k, v in x.items() if k not in typed} for arm, x in arms.items()}


def _grid(arm: str, layer: Layer) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination of values, named by its arm and its place in the grid."""
    for combination in itertools.product(*layer.values()):
        values = dict(zip(layer, combination, strict=True))
        parts = [f"{name}={label(values[name])}" for name in layer if len(layer[name]) > 1]
        yield "_".join(filter(None, [arm, *parts])), values


def _seed_count(layer: Layer) -> int:
    inits, splits = layer["init_seeds"][0], layer["split_seeds"][0]
    return len(inits or [0]) * len(splits or [0]) if inits or splits else len(layer["seeds"][0])


def _seed_pairs(values: Mapping[str, Any]) -> list[tuple[str, int, int]]:
    inits, splits = values["init_seeds"], values["split_seeds"]
    if inits or splits:
        return [(f"init{i}_split{s}", i, s) for i in inits or [0] for s in splits or [0]]
    return [(f"seed{seed}", seed, seed) for seed in values["seeds"]]


def _plain_layer(layer: Layer) -> dict[str, Any]:
    plain = {name: [to_plain(value) for value in values] for name, values in layer.items()}
    return {name: values[0] if len(values) == 1 else values for name, values in plain.items()}
