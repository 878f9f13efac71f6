"""Settings that may differ between the runs of one stack, since they change no array's shape."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from repuniv_jax._core.optional_parts import has_part, part_of
from repuniv_jax._core.task import Task

Frozen = TypeVar("Frozen")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class OneOf:
    """A setting whose value is known only when the program runs.

    Attributes:
        options: The values that it may have.
        index: Which of them this run has.
    """

    options: tuple[Any, ...]
    index: Int[Array, ""]


def choose(setting: Any, compute: Callable[[Any], Result]) -> Result:
    """`compute(setting)`. The results for all options must have the same shapes."""
    if not isinstance(setting, OneOf):
        return compute(setting)
    results = [compute(option) for option in setting.options]
    return jax.tree.map(lambda *each: jax.lax.select_n(setting.index, *each), *results)


def family_of(task: Any) -> Task:
    """What is equal for tasks that can share a stack."""
    if has_part(task, "traceable"):
        return task.with_traced(**dict.fromkeys(task.traceable))
    return task


def pick_variant(tasks: Sequence[Any], index: Int[Array, ""]) -> Task:
    """`tasks[index]` for a traced index. The tasks are of one family."""
    traced, settings = {}, [part_of(task, "joinable") or task.traceable for task in tasks]
    for name in settings[0]:
        values = [own[name] for own in settings]
        options = tuple(dict.fromkeys(values))
        if len(options) > 1:
            traced[name] = OneOf(options, jnp.array([options.index(x) for x in values])[index])
    return tasks[0].with_traced(**traced)


def unchecked_replace(frozen: Frozen, **changes: Any) -> Frozen:
    """`dataclasses.replace` without the checks, which a `OneOf` would fail."""
    changed = copy.copy(frozen)
    vars(changed).update(changes)
    return changed
