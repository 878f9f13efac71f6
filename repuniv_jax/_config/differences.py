"""How a sweep's settings differ from the published ones, and from those of a saved sweep."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from repuniv_jax._config.sweep_config import SweepConfig, configure
from repuniv_jax._config.table import FAMILIES, Seeds
from repuniv_jax._config.values import label
from repuniv_jax._errors import InputError
from repuniv_jax._settings import fields_of
from repuniv_jax._store.folder import Folder

_BOOKKEEPING = ("measure_every", "snapshots", "block_rows", "embedding_grad")


def from_source(config: SweepConfig) -> list[str]:
    by_arm = {run.arm: run.settings for run in config.runs}
    return differences_of(config.task, by_arm.values()) if config.task in FAMILIES else []


def differences_of(task: str, arms: Iterable[Mapping[str, Any]]) -> list[str]:
    """Phrases such as `lr 0.03 (paper: 0.001)`, against the source's run on the same problem."""
    published = _published(task)
    ours: dict[str, dict] = defaultdict(dict)  # dicts as ordered sets
    theirs: dict[str, dict] = defaultdict(dict)
    for arm in arms:
        own = {name: _short(value) for name, value in arm.items() if name not in _BOOKKEEPING}
        twin = next((x for x in published if _problem(x) == _problem(own)), published[0])
        for name in own:
            if own[name] != twin[name]:
                ours[name][own[name]] = theirs[name][twin[name]] = None
    return [f"{name} {'/'.join(ours[name])} (paper: {'/'.join(theirs[name])})" for name in ours]


@functools.cache
def _published(task: str) -> list[dict[str, str]]:
    runs = [run for recipe in FAMILIES[task].source_recipes for run in configure(recipe, {}).runs]
    return [{name: _short(value) for name, value in run.settings.items()} for run in runs]


def _short(value: Any) -> str:
    """A setting in words. A group's table goes by its name, not its place in the folder."""
    text = str(label(value))
    return PurePosixPath(text).stem if text.startswith("tables/") else text.removesuffix(".0")


def _problem(settings: Mapping[str, str]) -> tuple[str | None, str | None]:
    return settings.get("group"), settings.get("model")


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
