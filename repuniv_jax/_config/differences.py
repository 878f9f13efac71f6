"""How a sweep's settings differ from the published ones, and from those of a saved sweep."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from repuniv_jax._config.declared import Seeds
from repuniv_jax._config.registry import find_study, study_or_none
from repuniv_jax._config.sweep_config import SweepConfig, configure
from repuniv_jax._config.values import is_copy, label
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import fields_of
from repuniv_jax._store.folder import Folder

_BOOKKEEPING = ("measure_every", "snapshots")


def from_source(config: SweepConfig) -> list[str]:
    by_arm = {run.arm: run.settings for run in config.runs}
    return differences_from_source(config.task, by_arm.values())


def has_source(study_name: str) -> bool:
    study = study_or_none(study_name)
    return bool(study and study.source_recipes)


def differences_from_source(study: str, settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Say how some runs differ from the published run on the same problem.

    Args:
        study: The name of a study.
        settings: The settings of each run or arm.

    Returns:
        Phrases such as `lr 0.03 (paper: 0.001)`; none if the study has no `source_recipes`.
    """
    if not has_source(study):
        return []
    record, published = find_study(study), _published(study)
    ours: dict[str, dict] = defaultdict(dict)  # dicts as ordered sets
    theirs: dict[str, dict] = defaultdict(dict)
    for arm in settings:
        own = {k: _short(x) for k, x in arm.items() if k not in _BOOKKEEPING + record.bookkeeping}
        twins = [x for x in published if all(x[name] == own[name] for name in record.naming)]
        twin = (twins or published)[0]
        for name in own:
            if name in twin and own[name] != twin[name]:
                ours[name][own[name]] = theirs[name][twin[name]] = None
    return [f"{name} {'/'.join(ours[name])} (paper: {'/'.join(theirs[name])})" for name in ours]


@functools.cache
def _published(study: str) -> list[dict[str, str]]:
    runs = [run for name in find_study(study).source_recipes for run in configure(name, {}).runs]
    return [{name: _short(value) for name, value in run.settings.items()} for run in runs]


def _short(value: Any) -> str:
    """A setting in words. A value from a file goes by its name, not its place in the folder."""
    text = str(label(value))
    return PurePosixPath(text).stem if is_copy(text) else text.removesuffix(".0")


def check_folder(config: SweepConfig) -> None:
    """Refuse an `out` that holds anything but this sweep, or a smaller one that it extends."""
    saved = Folder(config.folder).saved_config()
    if saved is not None and (conflict := _conflict(saved, config.to_plain())):
        raise InputError(
            f"{config.folder} holds a sweep with {conflict}. Choose another out, or repeat its "
            "settings: only seeds, and steps at a constant rate, may be raised."
        )


def _conflict(saved: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    if "arms" not in saved:
        return "networks that were analysed there, not trained"
    if list(saved["arms"]) != list(new["arms"]):
        return f"arms={list(saved['arms'])}, not {list(new['arms'])}"
    if saved.get("from_python") != new.get("from_python"):
        return f"{saved.get('from_python', 'nothing')} from Python, not {new.get('from_python')}"
    for arm in new["arms"] or [None]:
        before, after = ({**x, **x["arms"].get(arm, {})} for x in (saved, new))
        for name in after:
            old = before.get(name, after[name])
            if name not in ("arms", "recipe") and not _may_become(name, old, after):
                return f"{name}={old}, not {after[name]}"
    return None


def _may_become(name: str, old: Any, new_settings: Mapping[str, Any]) -> bool:
    new = new_settings[name]
    if old == new:
        return True
    if name in (seeds := fields_of(Seeds)):
        had, has = (seeds[name].metadata["parse"](value) for value in (old, new))
        return bool(had and has) and set(had) <= set(has)
    are_counts = isinstance(old, int) and isinstance(new, int)
    return name == "steps" and are_counts and old < new and new_settings["schedule"] == "constant"
