"""Whether a sweep may go on in the folder that it names."""

from collections.abc import Iterator, Mapping
from typing import Any

from repuniv_jax._config.declared import Seeds
from repuniv_jax._config.sweep_config import NOT_SETTINGS, STEPS_BY_RUN, SweepConfig
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import fields_of
from repuniv_jax._store import succession
from repuniv_jax._store.folder import Folder

_WHAT_MAY_CHANGE = "only seeds, and steps at a constant rate, may be raised"


def check_folder(config: SweepConfig) -> None:
    """Refuse an `out` that holds anything but this sweep, or one that it extends."""
    folder = succession.current(Folder(config.folder))
    saved = folder.saved_config()
    if saved is None:
        return
    is_finished = folder.summary_if_whole().get("finished", True)
    if conflict := _conflict(saved, config, is_finished):
        raise InputError(
            f"{config.folder} holds a sweep with {conflict}. Choose another out, or repeat its "
            f"settings: {_WHAT_MAY_CHANGE}."
        )
    under_way = folder.successor.saved_config() if extends(saved, config) else None
    if under_way and (conflict := _conflict(under_way, config, is_finished=False)):
        raise InputError(
            f"{config.folder} is being extended to {conflict}. Repeat that, choose another out, or "
            f"delete {folder.successor.path} to give that extension up."
        )


def extends(saved: Mapping[str, Any], config: SweepConfig) -> bool:
    """Whether a sweep that may go on from the saved one asks for anything else than it."""
    is_lengthened = saved.get(STEPS_BY_RUN, {}) != config.steps_by_run
    return is_lengthened or any(_changes(saved, config))


def _conflict(saved: Mapping[str, Any], config: SweepConfig, is_finished: bool) -> str | None:
    new = config.to_plain()
    if "arms" not in saved:
        return "networks that were analysed there, not trained"
    if saved.get("task") != new["task"]:
        return f"task={saved.get('task')}, not {new['task']}"
    if list(saved["arms"]) != list(new["arms"]):
        return f"arms={list(saved['arms'])}, not {list(new['arms'])}"
    if saved.get("from_python") != new.get("from_python"):
        return f"{saved.get('from_python', 'nothing')} from Python, not {new.get('from_python')}"
    for name, old, settings in _changes(saved, config):
        if not _may_become(name, old, settings, is_finished):
            return f"{name}={old}, not {settings[name]}"
    return _conflict_in_one_run(saved.get(STEPS_BY_RUN, {}), config, is_finished)


def _conflict_in_one_run(
    had: Mapping[str, int], config: SweepConfig, is_finished: bool
) -> str | None:
    for run in config.runs:
        old, new = had.get(run.name), config.steps_by_run.get(run.name)
        if old != new and run.settings["schedule"] != "constant":
            return f"schedule={run.settings['schedule']}, which has ended for {run.name}"
        if old and run.settings["steps"] < old and (is_finished or not new):
            return f"steps={old} for {run.name}, not {run.settings['steps']}"
    return None


def _changes(saved: Mapping[str, Any], config: SweepConfig) -> Iterator[tuple[str, Any, dict]]:
    """Each setting that differs in some arm, with its old value and the arm's new settings."""
    saved, new = {**config.unrecorded_defaults, **saved}, config.to_plain()
    for arm in new["arms"] or [None]:
        before, after = ({**x, **x["arms"].get(arm, {})} for x in (saved, new))
        for name in after:
            if name not in NOT_SETTINGS and before.get(name, after[name]) != after[name]:
                yield name, before[name], after


def _may_become(name: str, old: Any, settings: Mapping[str, Any], is_finished: bool) -> bool:
    new = settings[name]
    if name in (seeds := fields_of(Seeds)):
        had, has = (seeds[name].metadata["parse"](value) for value in (old, new))
        return bool(had and has) and set(had) <= set(has)
    if name == "steps" and isinstance(old, int) and isinstance(new, int):
        # How far an unfinished sweep has come is for its checkpoint to say.
        return settings["schedule"] == "constant" and (old < new or not is_finished)
    return False
