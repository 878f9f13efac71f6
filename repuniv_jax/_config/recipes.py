"""Recipes: YAML files of settings, shipped or the user's own."""

import re
from pathlib import Path
from typing import Any

import yaml

from repuniv_jax._errors import InputError, shorten, suggest
from repuniv_jax._files import MEGABYTE, is_file, read_text

_MAX_BYTES = MEGABYTE
_MAX_NESTING = 8

_IN_WHEEL = Path(__file__).parent / "sweeps"
_SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "sweeps"


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"), key=lambda p: p.stem)}


def describe_recipes() -> str:
    recipes = shipped_recipes().items()
    return "\n".join(f"  {name:<18}{read_yaml(path)['description']}" for name, path in recipes)


def find_recipe(name: str) -> Path:
    shipped = shipped_recipes()
    if name in shipped:
        return shipped[name]
    if is_file(Path(name)):
        return Path(name)
    if is_file(Path(name) / "config.yaml"):
        raise InputError(f"{name} is a sweep folder. Give {Path(name) / 'config.yaml'}.")
    raise InputError(f"There is no recipe or file '{shorten(name)}'. {suggest(name, shipped)}")


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path, _MAX_BYTES), str(path))


def parse_yaml(text: str, source: str) -> dict[str, Any]:
    """A mapping whose values stay text, so that they are parsed as the command line's are."""
    text = re.sub(r"(?m)(?<=:)\t+|[ \t]+$", lambda blank: " " * ("\t" in blank[0]), text)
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
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value if len(mapping) < len(names) else []):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
        return mapping


def _check_plain(text: str, source: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        where = _place(source, event.start_mark)
        if depth > _MAX_NESTING:
            raise InputError(f"{where}: nested more than {_MAX_NESTING} deep. Flatten it.")
        is_indirect = isinstance(event, yaml.AliasEvent) or "${" in getattr(event, "value", "")
        if is_indirect or getattr(event, "tag", None):
            raise InputError(f"{where}: tags, aliases and ${{...}} are not read. Write the value.")


def _place(source: str, mark: Any) -> str:
    return f"{source}, line {mark.line + 1}" if mark else source
