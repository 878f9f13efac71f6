"""Reading YAML as plain text, lists and mappings. Nothing in a file is ever run."""

import re
from pathlib import Path
from typing import Any

import yaml

from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import read_text

_MAX_MEGABYTES = 1
_MAX_NESTING = 8


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path, _MAX_MEGABYTES), str(path))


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
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(key.value)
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
