"""Training some of a folder's runs further than the rest."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from repuniv_jax._config.layers import Layer, parse_layer, plain_layer
from repuniv_jax._config.runs import Run
from repuniv_jax._config.sweep_config import NOT_SETTINGS, STEPS_BY_RUN, SweepConfig
from repuniv_jax._config.values import to_plain
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._store import succession
from repuniv_jax._store.folder import Folder


def within_its_folder(config: SweepConfig) -> SweepConfig:
    """The sweep that `out` should hold afterwards.

    Runs that were lengthened before stay so. If `config` has only some of the folder's runs, with
    more steps, it becomes the folder's whole sweep with those lengthened.
    """
    folder = succession.current(Folder(config.folder))
    saved = folder.saved_config() if config.invocation.out else None
    if saved is None or saved.get("task") != config.task or "arms" not in saved:
        return config
    asked = _as_some_of(config, folder)
    if asked:
        whole = _widened(config, saved, folder)
        if _beyond_their_arms(whole, asked) == asked:
            notice = (
                f"Only these of the folder's runs go further: {shorten(', '.join(asked), 200)}."
            )
            config = dataclasses.replace(
                whole, steps_by_run=asked, notices=(*config.notices, notice)
            )
    earlier = _beyond_their_arms(config, saved.get(STEPS_BY_RUN, {}))
    return dataclasses.replace(config, steps_by_run=earlier | dict(config.steps_by_run))


def _as_some_of(config: SweepConfig, folder: Folder) -> dict[str, int]:
    """Each run's steps by its name in the folder, if they are some of its runs but not all."""
    try:
        index = folder.read_index()
    except InputError:  # the whole sweep's command rebuilds it
        return {}
    if config.steps_by_run or len(config.runs) >= len(index):
        return {}
    by_seeds = defaultdict(list)
    for record in index:
        by_seeds[record["init_seed"], record["split_seed"]].append(record)
    asked = {}
    for run in config.runs:
        same_seeds = by_seeds.get((run.init_seed, run.split_seed), [])
        twins = [x["run"] for x in same_seeds if _has_settings(config, run, x["settings"])]
        if len(twins) != 1 and run.name not in twins:
            return {}
        asked[twins[0] if len(twins) == 1 else run.name] = run.settings["steps"]
    return asked


def _has_settings(config: SweepConfig, run: Run, recorded: Mapping[str, Any]) -> bool:
    own = {name: to_plain(value) for name, value in config.recorded_settings(run).items()}
    had = {**config.unrecorded_defaults, **recorded}
    return all(own.get(name) == value for name, value in had.items() if name != "steps")


def _widened(config: SweepConfig, saved: Mapping[str, Any], folder: Folder) -> SweepConfig:
    """The folder's settings, with the objects from Python that only `config` has."""

    def layer(plain: Mapping[str, Any], given: Layer) -> Layer:
        same = plain_layer(given)
        differing = {name: value for name, value in plain.items() if same.get(name) != value}
        parsed = given | parse_layer(config.fields, differing, folder.path)
        return {name: parsed[name] for name in plain}

    shared = {name: value for name, value in saved.items() if name not in NOT_SETTINGS}
    arms = {arm: layer(own, config.arms.get(arm, {})) for arm, own in saved["arms"].items()}
    settings = config.settings | layer(shared, config.settings)
    return dataclasses.replace(config, recipe=saved["recipe"], settings=settings, arms=arms)


def _beyond_their_arms(config: SweepConfig, steps_by_run: Mapping[str, int]) -> dict[str, int]:
    runs = dataclasses.replace(config, steps_by_run={}).runs if steps_by_run else []
    usual = {run.name: run.settings["steps"] for run in runs}
    return {name: steps for name, steps in steps_by_run.items() if steps > usual.get(name, steps)}
