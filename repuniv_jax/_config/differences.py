"""How a sweep's settings differ from the published ones."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from repuniv_jax._config.registry import find_study, study_or_none
from repuniv_jax._config.sweep_config import SweepConfig, configure
from repuniv_jax._config.values import is_copy, to_plain

_BOOKKEEPING = ("measure_every", "snapshots")


def from_source(config: SweepConfig) -> list[str]:
    by_arm = {(run.arm, run.settings["steps"]): run.settings for run in config.runs}
    return differences_from_source(config.task, by_arm.values())


def has_source(study_name: str) -> bool:
    study = study_or_none(study_name)
    return bool(study and study.source_recipes)


def differences_from_source(study: str, settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Phrases such as `lr 0.03 (paper: 0.001)`, on how some runs differ from the published one.

    `settings` are those of each run or arm. A study without `source_recipes` has no such phrases.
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
    return [f"{x} {'/'.join(ours[x])} ({record.source}: {'/'.join(theirs[x])})" for x in ours]


@functools.cache
def _published(study: str) -> list[dict[str, str]]:
    runs = [run for name in find_study(study).source_recipes for run in configure(name, {}).runs]
    return [{name: _short(value) for name, value in run.settings.items()} for run in runs]


def _short(value: Any) -> str:
    """A setting in words. A file is not what it is named after, so it says that it is one."""
    text = str(to_plain(value))
    return f"{PurePosixPath(text).stem} from a file" if is_copy(text) else text.removesuffix(".0")
