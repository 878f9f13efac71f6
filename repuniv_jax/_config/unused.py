"""Settings that would do nothing. A grid over one would seem to show that it does not matter."""

from collections.abc import Collection, Mapping
from dataclasses import Field
from typing import Any

from repuniv_jax._config.grid import Arms, Layer, points_of
from repuniv_jax._config.values import bare, label
from repuniv_jax._core.errors import InputError, shorten


def unused_in(settings: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, str]:
    """Those of one run's settings that do nothing, each with the reason."""
    known = settings.keys() & fields.keys()
    reasons = {name: fields[name].metadata["why_unused"](settings) for name in known}
    return {name: reason for name, reason in reasons.items() if reason}


def check_all_apply(
    shared: Layer,
    arms: Arms,
    given: Mapping[str | None, Collection[str]],
    fields: Mapping[str, Field],
    of_task: Mapping[str, Any],
) -> list[str]:
    """Refuse a setting that reaches no run. Returns a notice for each grid that misses some.

    `given` has the names that the user set, by arm, and under None for all arms. `of_task` has the
    fields of a task from Python.
    """
    arms = arms or {"": {}}
    notices = []
    unused = {
        arm: [
            unused_in({**of_task, **{k: bare(x) for k, x in values.items()}}, fields)
            for _, values in points_of(arm, shared | own)
        ]
        for arm, own in arms.items()
    }
    for place, names in given.items():
        for name in names:
            if place:
                reached, values, where = [place], arms[place][name], f" in the arm {place}"
            else:
                reached = [arm for arm in arms if name not in arms[arm]]
                values, where = shared[name], ""
            reasons = [point.get(name) for arm in reached for point in unused[arm]]
            typed = f"{name}={shorten(','.join(str(label(value)) for value in values))}"
            if reasons and all(reasons):
                raise InputError(f"{typed} would do nothing{where}. {reasons[0]}")
            if any(reasons) and len(values) > 1:
                reason = next(filter(None, reasons))
                notices.append(f"{typed} has no effect on some runs, which repeat. {reason}")
    return notices
