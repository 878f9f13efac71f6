"""The analyses by the names that `analysis=` takes."""

from typing import Any

from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.optional_parts import has_part
from repuniv_jax._core.settings import flag, split_list
from repuniv_jax._core.task import Task

MECHANISM = "mechanism"
"""The task's own analysis: for our studies, what each network does."""
HISTORY = "history"
"""The comparison of runs at each snapshot."""
COMPARISONS = ("function", "inputs", "steps", "features", "parts", HISTORY)
ANALYSES = (MECHANISM, *COMPARISONS)
LEFT_OUT = "left_out"
"""The attribute of analysis.nc that names those which were not asked for."""

_UNDER_EVERY_COMPARISON = {"function", "inputs"}


def analyses(value: Any) -> tuple[str, ...]:
    """The parser of yes, no, or some names. It adds the analyses that those rest on."""
    names = value
    if not isinstance(value, list | tuple):
        try:
            return ANALYSES if flag(value) else ()
        except InputError:
            names = split_list(str(value))
    chosen = {str(name).strip().lower() for name in names}
    for name in chosen.difference(ANALYSES):
        raise InputError(f"give true, false, or a list of analyses. {suggest(name, ANALYSES)}")
    if chosen.intersection(COMPARISONS):
        chosen |= _UNDER_EVERY_COMPARISON
    return tuple(name for name in ANALYSES if name in chosen)


def analyses_of(task: Task) -> list[str]:
    """Those that a task has the parts for."""
    found = []
    if has_part(task, "analyse") or has_part(task, "compare"):
        found.append(MECHANISM)
    if has_part(task, "forward"):
        found += COMPARISONS
    return found


def check_analyses(task: Task, wanted: tuple[str, ...]) -> None:
    lacking = [name for name in wanted if name not in analyses_of(task)]
    if lacking and wanted != ANALYSES:
        needed = "a method analyse" if MECHANISM in lacking else "the methods inputs and forward"
        raise InputError(
            f"For the analysis {lacking[0]}, the task needs {needed}. Add to the task, or leave "
            "analysis= out."
        )
