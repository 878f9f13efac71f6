"""Finding studies: the built-in ones, and those that installed packages register."""

import contextlib
import functools
from dataclasses import Field
from importlib import metadata

from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.settings import fields_of
from repuniv_jax._core.study import Study, imported

BUILT_IN = {"group": "repuniv_jax.groups._study:STUDY", "subleq": "repuniv_jax.subleq._study:STUDY"}
DEFAULT_STUDY = "group"
CUSTOM = "custom"
"""The name under which a task from Python is recorded."""

_ENTRY_POINTS = "repuniv_jax.studies"


def study_names() -> list[str]:
    return list(_locations())


def study_name(typed: object) -> str:
    """The name of the study that `task=` asks for."""
    if typed == CUSTOM:
        raise InputError("This sweep's task came from Python. Call run_sweep(task=...) again.")
    word = str(typed).strip().lower()
    for name in BUILT_IN if word in BUILT_IN else _locations():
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
    return find_study(name) if name in BUILT_IN or name in _locations() else None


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
    by_class = {imported(study.task): name for name, study in working_studies().items()}
    return next((by_class[x] for x in type(task).__mro__ if x in by_class), CUSTOM)


@functools.cache
def _locations() -> dict[str, str]:
    registered = {entry.name: entry.value for entry in metadata.entry_points(group=_ENTRY_POINTS)}
    registered.pop(CUSTOM, None)
    return BUILT_IN | registered | BUILT_IN  # ours come first, and cannot be replaced
