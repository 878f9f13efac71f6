"""Studies: how a package offers one, how we find it, and what its task's settings are."""

import contextlib
import dataclasses
import functools
import math
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.settings import (
    Parser,
    as_arguments,
    fields_of,
    flag,
    integer,
    name_of,
    number,
    setting,
    text,
)
from repuniv_jax._core.task import Task

BUILT_IN = {"group": "repuniv_jax.groups._study:STUDY", "subleq": "repuniv_jax.subleq._study:STUDY"}
DEFAULT_STUDY = "group"
CUSTOM = "custom"
"""The name under which a task from Python is recorded."""

_ENTRY_POINTS = "repuniv_jax.studies"

_PARSERS: dict[str, Parser] = {
    "bool": flag,
    "int": integer(-(2**63), 2**63),
    "float": number(-math.inf, math.inf),
    "str": text,
}


@dataclass(frozen=True)
class Study:
    """A task with all that the commands need to serve it. Only `task` is required.

    A package registers one under the entry point group `repuniv_jax.studies`, and the entry's name
    is what `task=` takes. A class or function may be given as text, `"module:name"`, so that it is
    imported only when it is needed.

    Attributes:
        task: The `Task` class: a frozen dataclass. Fields declared by `setting` are its settings,
            and so are plain ones whose default is a number, a bool or text.
        settings: A class that declares the same settings, if `task` is slow to import.
        reporter: A `Reporter` class, for findings and figures of its own.
        recipes: A folder of YAML recipes, which the commands then know by name.
        default_recipe: The recipe when none is named. Without one, the task is trained with the
            training settings of `fast`.
        source_recipes: Recipes with a paper's settings, from which sweeps report how they differ.
        naming: The settings that say which problem a run is on, the most important first. Where
            all of a recipe's arms set one, typing it picks arms.
        bookkeeping: Settings that do not count as differences from the paper.
        cautions: A function from one arm's settings to sentences about what will probably go wrong,
            which are printed before training.
        read_network: For `analyze`, a function from a path to `(task, params, data)`, or to None
            if the path is not this study's.
        reading_options: A `Settings` class. Those of its settings that `analyze` is given are
            passed on to `read_network` as keywords.
        starting_weights: For `init=`, a function from a task and a file's arrays to the weights.
            Without it, the arrays must have the weights' own names.
        export_state_dict: For `Results.export` to PyTorch, a function from `(task, params, data)`
            to a flat dict of arrays and a dict of plain values, which may include a `config`.
        export_network: For `Results.export`, a function from `(task, params, data)` to the arrays
            of an `.npz` file.
        named_weights: Pairs of a word that `init=` takes, and a function from a task to those
            weights.
        source: Whose settings `source_recipes` are.
        describe: A function from one arm's settings to a sentence on its problem, which is printed
            before any work, so that a mistaken name shows.
        measurements_to_analyse: For a dry run's estimate, how many times as long as the task's
            `measure` its `analyse` takes.

    Example:
        >>> Study(task="my_package.parity:Parity").naming
        ()
    """

    task: type | str
    settings: type | None = None
    reporter: type | str | None = None
    recipes: Path | None = None
    default_recipe: str | None = None
    source_recipes: tuple[str, ...] = ()
    naming: tuple[str, ...] = ()
    bookkeeping: tuple[str, ...] = ()
    cautions: Callable | str | None = None
    read_network: Callable | str | None = None
    export_network: Callable | str | None = None
    reading_options: type | None = None
    starting_weights: Callable | str | None = None
    export_state_dict: Callable | str | None = None
    named_weights: tuple[tuple[str, Callable | str], ...] = ()
    source: str = "paper"
    describe: Callable | str | None = None
    measurements_to_analyse: float = 1


def imported(part: object) -> Any:
    """A part of a study itself, whether it was given as such or by name."""
    if isinstance(part, str):
        return pkgutil.resolve_name(part)
    return part


def study_names() -> list[str]:
    return list(_locations())


def study_name(typed: object) -> str:
    """The name of the study that `task=` asks for."""
    if typed == CUSTOM:
        raise InputError("This sweep's task came from Python. Call run_sweep(task=...) again.")
    word = str(typed).strip().lower()
    if word in BUILT_IN:  # which spares searching the installed packages
        return word
    for name in _locations():
        if name.lower() == word:
            return name
    raise InputError(
        f"task={shorten(typed)}: no such study is installed. {suggest(word, study_names())}"
    )


@functools.cache
def find_study(name: str) -> Study:
    """An installed study, by its exact name."""
    location = BUILT_IN.get(name) or _locations()[study_name(name)]
    try:
        study = imported(location)
    except Exception as error:  # another package's code may raise anything
        raise InputError(
            f"The study {name} does not load from {location}: {shorten(repr(error), 200)}. Mend or "
            "reinstall its package."
        ) from error
    if not isinstance(study, Study):
        raise InputError(f"{location} must be a repuniv_jax.study.Study to be the study {name}.")
    return study


def study_or_none(name: str) -> Study | None:
    """None for a task from Python, and for a study that is no longer installed."""
    if name in BUILT_IN or name in _locations():
        return find_study(name)
    return None


def working_studies() -> dict[str, Study]:
    """Every study that loads. One that is broken should stop only those who ask for it."""
    studies = {}
    for name in _locations():
        with contextlib.suppress(InputError):
            studies[name] = find_study(name)
    return studies


def reading_options() -> dict[str, Field]:
    """The settings that any study's reader takes."""
    return fields_of(*(x.reading_options for x in working_studies().values() if x.reading_options))


def study_of(task: object) -> str:
    """The study whose task this is, or is derived from."""
    studies = dict(working_studies())
    for name, location in BUILT_IN.items():  # a task derives from none that was never imported
        if f"{location.rpartition('.')[0]}._task" not in sys.modules:
            del studies[name]
    by_class = {imported(study.task): name for name, study in studies.items()}
    return next((by_class[x] for x in type(task).__mro__ if x in by_class), CUSTOM)


@functools.cache
def _locations() -> dict[str, str]:
    registered = {entry.name: entry.value for entry in metadata.entry_points(group=_ENTRY_POINTS)}
    registered.pop(CUSTOM, None)
    return BUILT_IN | registered | BUILT_IN  # ours come first, and cannot be replaced


@functools.cache
def study_fields(name: str) -> dict[str, Field]:
    """The settings of a study's task: those that a command line and config.yaml can hold."""
    study = find_study(name)
    declaring = study.settings or imported(study.task)
    if not dataclasses.is_dataclass(declaring):
        raise InputError(f"The task of the study {name} must be a frozen dataclass.")
    return {
        name_of(field): _as_setting(field, field.default)
        for field in dataclasses.fields(declaring)
        if "parse" in field.metadata or (field.init and type(field.default).__name__ in _PARSERS)
    }


def own_fields(task: Task | None) -> dict[str, Field]:
    """Every field of a task from Python, with its present value as the default."""
    if not dataclasses.is_dataclass(task):
        return {}
    fields = dataclasses.fields(task)
    return {name_of(x): _as_setting(x, getattr(task, x.name)) for x in fields if x.init}


def make_task(study: str, values: Mapping[str, Any]) -> Task:
    """A study's task, from the settings of one run."""
    task_class = imported(find_study(study).task)
    return task_class(**as_arguments(values, study_fields(study)))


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
        if getattr(value, "shape", None) == ():
            return value.item()
        return value

    declared = setting(default, parse, "a field of the task")
    declared.name = field.name
    return declared
