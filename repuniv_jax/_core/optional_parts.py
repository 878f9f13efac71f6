"""The parts that a task may have beside its three methods. `Task` says what each is for."""

import enum
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.task import Data, Goal, Task


class Use(enum.Enum):
    TRAINING = "training"  # so a fingerprint notices a change that matters
    ANALYSIS = "analysis"  # so it is applied anew on every call


class OptionalPart(NamedTuple):
    use: Use
    kind: Any  # its type. None is not checked, since reading such a part may start JAX
    in_words: str = ""
    default: Any = None
    arguments: tuple[str, ...] = ()  # of a method
    only_with: tuple[str, ...] = ()  # without these, an attribute of its name means something else


def _method(use: Use, *arguments: str, **others: Any) -> OptionalPart:
    in_words = f"a method that takes ({', '.join(arguments)})"
    return OptionalPart(use, Callable, in_words, arguments=arguments, **others)


def _unchanged(data: Data) -> Data:
    return data


_COMPARING = "inputs", "forward"
_KERNEL = "fits_kernel", "load_kernel", "kernel_loss"
_VARIANTS = "traceable", "with_traced"

OPTIONAL_PARTS = {
    "defaults": OptionalPart(Use.TRAINING, Mapping, "a dict of settings", default={}),
    "embeddings": OptionalPart(Use.TRAINING, tuple | list, "a tuple of names of weights", ()),
    "check_data": _method(Use.TRAINING, "data", default=_unchanged),
    "traceable": OptionalPart(Use.TRAINING, None, only_with=_VARIANTS),
    "with_traced": _method(Use.TRAINING, only_with=_VARIANTS),
    "joinable": OptionalPart(Use.TRAINING, None, only_with=_VARIANTS),
    "fits_kernel": OptionalPart(Use.TRAINING, None, default=False, only_with=_KERNEL),
    "load_kernel": _method(Use.TRAINING, only_with=_KERNEL),
    "kernel_loss": _method(Use.TRAINING, "params", "data", "key", "step", only_with=_KERNEL),
    "kernel_precisions": OptionalPart(
        Use.TRAINING, Mapping, "a dict of precisions", {"cpu": "float32"}, only_with=_KERNEL
    ),
    "kernel_data": _method(Use.TRAINING, "data", default=_unchanged),
    "goal": OptionalPart(Use.ANALYSIS, Goal | None, "a study.Goal"),
    "axes": OptionalPart(Use.ANALYSIS, Mapping, "a dict of labels", default={}),
    "summarise": _method(Use.ANALYSIS, "history"),
    "analyse": _method(Use.ANALYSIS, "trained"),
    "compare": _method(Use.ANALYSIS, "params", "analysis", "each_run"),
    "inputs": _method(Use.ANALYSIS, "key", "count", only_with=_COMPARING),
    "forward": _method(Use.ANALYSIS, "params", "x", "hook", only_with=_COMPARING),
    "compared": OptionalPart(
        Use.ANALYSIS, tuple | list | None, "a tuple of names of hooks", only_with=_COMPARING
    ),
    "intervened": OptionalPart(
        Use.ANALYSIS, tuple | list | None, "a tuple of names of hooks", only_with=_COMPARING
    ),
    "more_inputs": _method(Use.ANALYSIS, "key", "count", only_with=_COMPARING),
    # Many tasks have a field of this name, which is left alone.
    "columns": _method(Use.ANALYSIS, "x", only_with=(*_COMPARING, "columns")),
    "scored": _method(Use.ANALYSIS, "x", only_with=_COMPARING),
    "symmetries": _method(Use.ANALYSIS, "x", only_with=_COMPARING),
    "best_symmetry": _method(
        Use.ANALYSIS, "params", "other", "other_params", "x", only_with=_COMPARING
    ),
    "permutable": OptionalPart(Use.ANALYSIS, None),
}


def has_part(task: object, name: str) -> bool:
    """`task` may also be a task's class."""
    companions = OPTIONAL_PARTS[name].only_with
    return _is_there(task, name) and all(_fits(task, companion) for companion in companions)


def part_of(task: object, name: str) -> Any:
    """The task's own, or else the part's default."""
    if has_part(task, name):
        return getattr(task, name)
    return OPTIONAL_PARTS[name].default


def goal_of(task: object) -> Goal | None:
    return part_of(task, "goal")


def axes_of(task: object) -> dict[str, Any]:
    return dict(part_of(task, "axes"))


def has_parts_for(task: object, use: Use) -> bool:
    return any(has_part(task, name) for name, part in OPTIONAL_PARTS.items() if part.use is use)


def check_task(task: Any) -> None:
    """Refuse what is no `Task`, or uses the name of an optional part for something else."""
    if isinstance(task, type) or not isinstance(task, Task) or type(task).__hash__ is None:
        raise InputError(
            "task must be a frozen dataclass instance with the methods init, loss and measure."
        )
    try:
        hash(task)
    except TypeError as error:
        raise InputError(
            f"A task's fields must be hashable ({error}). Keep a data set outside the task, and "
            "return it from init. Give a tuple for a list."
        ) from None
    for name, part in OPTIONAL_PARTS.items():
        if has_part(task, name) and not _fits(task, name):
            raise InputError(
                f"A task's {name} must be {part.in_words}. Rename yours if it is not that."
            )


def _is_there(task: object, name: str) -> bool:
    return hasattr(type(task), name) or hasattr(task, name)  # the first reads no property


def _fits(task: object, name: str) -> bool:
    part = OPTIONAL_PARTS[name]
    if not _is_there(task, name):
        return False
    if part.kind is None:
        return True
    value = getattr(task, name)
    if not isinstance(value, part.kind):
        return False
    return not part.arguments or _takes(value, part.arguments)


def _takes(method: Callable, arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True
