"""A task's dataclass fields as settings."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import Field
from typing import Any

from repuniv_jax._config.registry import find_study
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import Parser, flag, integer, number, setting, text
from repuniv_jax._core.study import imported
from repuniv_jax._core.task import Task

_PARSERS: dict[str, Parser] = {
    "bool": flag,
    "int": integer(-(2**63), 2**63),
    "float": number(-math.inf, math.inf),
    "str": text,
}


@functools.cache
def study_fields(name: str) -> dict[str, Field]:
    """The settings of a study's task: those that a command line and config.yaml can hold."""
    study = find_study(name)
    declaring = study.settings or imported(study.task)
    if not dataclasses.is_dataclass(declaring):
        raise InputError(f"The task of the study {name} must be a frozen dataclass.")
    return {
        field.name: _as_setting(field, field.default)
        for field in dataclasses.fields(declaring)
        if "parse" in field.metadata or (field.init and type(field.default).__name__ in _PARSERS)
    }


def own_fields(task: Task) -> dict[str, Field]:
    """Every field of a task from Python, with its present value as the default."""
    if not dataclasses.is_dataclass(task):
        return {}
    fields = dataclasses.fields(task)
    return {x.name: _as_setting(x, getattr(task, x.name)) for x in fields if x.init}


def make_task(study: str, values: Mapping[str, Any]) -> Task:
    """A study's task, from the settings of one run."""
    task_class = imported(find_study(study).task)
    return task_class(**{name: values[name] for name in study_fields(study) if name in values})


def _as_setting(field: Field, default: Any) -> Field:
    if "parse" in field.metadata:
        return field
    annotation = getattr(field.type, "__name__", str(field.type))
    from_text = _PARSERS.get(annotation) or _PARSERS.get(type(default).__name__)

    def parse(value: Any) -> Any:
        if from_text and isinstance(value, str):
            return from_text(value)
        if type(value).__hash__ is None:
            raise InputError("a task's fields must be hashable. Give a tuple.")
        return value.item() if getattr(value, "shape", None) == () else value

    declared = setting(default, parse, "a field of the task")
    declared.name = field.name
    return declared
