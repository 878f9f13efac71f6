"""Recipes: YAML files of settings, shipped, a study's or the user's own. None is ever run."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from repuniv_jax._config.declared import OF_THE_CLUSTER, Invocation, Rates, Seeds, Training
from repuniv_jax._config.registry import (
    CUSTOM,
    DEFAULT_STUDY,
    find_study,
    imported,
    study_name,
    study_of,
    working_studies,
)
from repuniv_jax._config.values import FROM_PYTHON
from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.files import is_file, read_text
from repuniv_jax._core.optional_parts import part_of
from repuniv_jax._core.settings import fields_of

_IN_WHEEL = Path(__file__).parent / "sweeps"
_SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "sweeps"

_MAX_MEGABYTES = 1
_MAX_NESTING = 8


class Recipe(NamedTuple):
    """A recipe's settings as written, on top of those of the recipe that it builds on."""

    name: str  # of the nearest recipe that has one; a user's file goes by its base
    task: str
    settings: dict[str, Any]
    arms: Any
    folder: Path  # where the files that it names are looked for first
    in_file: tuple[str, ...] = ()  # the settings that a user's file gives

    def lent_to(self, task: str, defaults: Mapping[str, Any]) -> "Recipe":
        """Only how it trains, for a task that has no recipe. Its defaults beat our default's."""
        general = fields_of(Seeds, Rates, Training, Invocation)
        kept = {name: value for name, value in self.settings.items() if name in general}
        if self.name == _default_recipe(None):
            kept |= defaults
        return self._replace(task=task, settings=kept, arms={})


def shipped_recipes() -> dict[str, Path]:
    return _recipes_in([_SHIPPED])


def named_recipes() -> dict[str, Path]:
    """Ours, and those of every installed study."""
    folders = [study.recipes for study in working_studies().values() if study.recipes]
    return shipped_recipes() | _recipes_in(folders) | shipped_recipes()


def describe_recipes() -> str:
    described = {name: read_yaml(x).get("description", "") for name, x in named_recipes().items()}
    return "\n".join(f"  {name:<18}{description}" for name, description in described.items())


def load_recipe(source: str | Path | None, task: str | None, own_task: object = None) -> Recipe:
    """The recipe or file `source`, or else the task's default. `task` is a study, or `CUSTOM`."""
    recipe = _read(_find(str(source or _default_recipe(task))), task, own_task)
    if task is None or task == recipe.task:
        return recipe
    if _has_recipes(task):
        raise InputError(
            f"Recipe {recipe.name} is for task={recipe.task}. Leave out one of the two."
        )
    return recipe.lent_to(task, _defaults_of(task, own_task))


def _read(
    path: Path, typed_task: str | None, own_task: object, builders: tuple[Path, ...] = ()
) -> Recipe:
    settings = read_yaml(path)
    if "from_python" in settings or ("fingerprints" in settings and FROM_PYTHON in str(settings)):
        raise InputError(f"{path} records parts given from Python. Call run_sweep with them again.")
    for name in OF_THE_CLUSTER:
        if name in settings:
            raise InputError(
                f"{path} sets {name}, and a file may not open a connection. Take it out, and give "
                "it with the command."
            )
    for name in ("description", "revision", "fingerprints"):  # two are a sweep folder's own
        settings.pop(name, None)
    task = None
    if "task" in settings:
        task = study_name(settings.pop("task"))
    arms, base_name = settings.pop("arms", None), settings.pop("recipe", None)
    is_named = _named_path(path.stem) == path
    if is_named and task and base_name is None:
        return Recipe(path.stem, task, settings, arms or {}, path.parent)

    base_name = str(base_name or _default_recipe(task or typed_task))
    base_path = _named_path(base_name)
    if base_path is None:
        hint = suggest(base_name, named_recipes())
        raise InputError(f"{path}: there is no recipe '{shorten(base_name)}'. {hint}")
    if base_path in (path, *builders):
        raise InputError(f"{path} builds on itself. Give it a task, or another recipe.")
    base = _read(base_path, None, None, (path, *builders))
    wanted = task or typed_task
    if wanted and wanted != base.task and not _has_recipes(wanted):
        base = base.lent_to(wanted, _defaults_of(wanted, own_task))
    if task and task != base.task:
        raise InputError(f"{path}: recipe {base_name} is for task {base.task}. Change either.")
    name = path.stem if is_named else base_name
    if arms is None:
        arms = base.arms
    if wanted and not _has_recipes(wanted) and path == _named_path(_default_recipe(None)):
        settings |= _defaults_of(wanted, own_task)
    in_file = () if is_named else tuple(settings)
    return Recipe(name, base.task, base.settings | settings, arms, path.parent, in_file)


def _defaults_of(task: str, own_task: object) -> Mapping[str, Any]:
    owner = own_task if task == CUSTOM else imported(find_study(task).task)
    defaults = part_of(owner, "defaults")
    unknown = sorted(defaults.keys() - fields_of(Seeds, Rates, Training).keys())
    if unknown:
        hint = suggest(unknown[0], fields_of(Seeds, Rates, Training))
        raise InputError(
            f"The task's defaults have {unknown[0]}, which is no training setting. {hint}"
        )
    return usual_rates(own_task) | dict(defaults)


def usual_rates(own_task: object) -> dict[str, float]:
    """A task from Python that is no study's gets plain Adam. Our own recipe is for grokking."""
    if own_task is None or study_of(own_task) != CUSTOM:
        return {}
    return {"lr": 1e-3, "weight_decay": 0.0}


def _find(source: str) -> Path:
    if source in shipped_recipes():
        return shipped_recipes()[source]
    if is_file(Path(source)):
        return Path(source)
    path = _named_path(source)
    if path:
        return path
    if is_file(Path(source) / "config.yaml"):
        raise InputError(f"{source} is a sweep folder. Give {Path(source) / 'config.yaml'}.")
    hint = suggest(source, named_recipes())
    raise InputError(f"There is no recipe or file '{shorten(source)}'. {hint}")


def _named_path(name: str) -> Path | None:
    """Ours are tried first, which spares importing other packages."""
    return shipped_recipes().get(name) or named_recipes().get(name)


def _has_recipes(task: str) -> bool:
    return task != CUSTOM and find_study(task).default_recipe is not None


def _default_recipe(task: str | None) -> str:
    if task is None or not _has_recipes(task):
        task = DEFAULT_STUDY
    return str(find_study(task).default_recipe)


def _recipes_in(folders: Iterable[Path]) -> dict[str, Path]:
    paths = [path for folder in folders for path in folder.glob("*.yaml")]
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path, _MAX_MEGABYTES), str(path))


def parse_yaml(text: str, source: str) -> dict[str, Any]:
    """A mapping whose values stay text, so that they are parsed as the command line's are."""
    # YAML takes no tab after a colon, or at the end of a line.
    text = re.sub(r"(?m)[ \t]+$", "", text)
    text = re.sub(r"(?<=:)\t+", " ", text)
    try:
        _check_plain(text, source)
        document = yaml.load(text, _StrictLoader)
    except yaml.YAMLError as error:
        where = _place(source, getattr(error, "problem_mark", None))
        problem = shorten(getattr(error, "problem", error), 100)
        raise InputError(f"{where}: {problem}. Write one 'key: value' per line.") from None
    if not isinstance(document, dict):
        raise InputError(f"{source} holds no settings. Write one 'key: value' per line.")
    return document


class _StrictLoader(yaml.BaseLoader):
    """Builds only text, lists and mappings, and does not let a repeated key win silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(key.value)
        return mapping


def _check_plain(text: str, source: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        where = _place(source, event.start_mark)
        if depth > _MAX_NESTING:
            raise InputError(f"{where}: nested more than {_MAX_NESTING} deep. Flatten it.")
        is_indirect = isinstance(event, yaml.AliasEvent) or "${" in getattr(event, "value", "")
        if is_indirect or getattr(event, "tag", None):
            raise InputError(f"{where}: tags, aliases and ${{...}} are not read. Write the value.")


def _place(source: str, mark: Any) -> str:
    if mark:
        return f"{source}, line {mark.line + 1}"
    return source
