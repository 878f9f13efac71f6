"""Whether a sweep may go on in a folder: the runs that are asked for, against those it holds.

`reconcile` decides, run by run, and is pure. `work_for` reads the folder for it. Neither needs jax.
"""

import dataclasses
import enum
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from repuniv_jax._config.grid import Layer, parse_layer, plain_layer, plain_seeds
from repuniv_jax._config.sweep_config import NOT_SETTINGS, STEPS_BY_RUN, SweepConfig
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._store import checkpoints
from repuniv_jax._store.folder import Folder, Record
from repuniv_jax._store.older import DEFAULTS_SINCE, changes_since, revision_of

GOAL = "goal"
FINGERPRINTED = {
    "init": "starts a run",
    "step": "takes a step",
    "measure": "measures a network",
    GOAL: "ends its runs",  # only under stop_after
}
"""The parts of which a folder has fingerprints, and what each does."""


class Status(enum.Enum):
    FINISHED = "it is trained as far as is asked"
    UNFINISHED = "it is in the folder, and has steps left"
    LONGER = "it is to go further than the folder says"
    NEW = "it is another seed of one of the folder's arms"
    CONFLICT = "it cannot be in this folder"


class Conflict(NamedTuple):
    setting: str
    held: Any
    asked: Any


class Decision(NamedTuple):
    status: Status
    steps: int  # at which the run is to end
    conflict: Conflict | None = None


class Held(NamedTuple):
    """What a folder holds."""

    records: Sequence[Record]
    reached: Mapping[str, int]  # how far each run has been trained
    lengthened: Collection[str] = ()  # the runs that were sent further than their arm


def reconcile(asked: Sequence[Record], held: Held) -> dict[str, Decision]:
    """What becomes of each run that is asked for or held, by its name in the folder.

    Only seeds may be added, and only `steps` may change: at a constant rate, and never to less than
    has been trained. Some runs may be asked for alone, if that is to send them further.
    """
    is_a_part = len(asked) < len(held.records)
    if is_a_part:
        asked = _by_their_names_in(held.records, asked)
    by_name = {record.run: record for record in held.records}
    by_arm = {record.arm: record for record in held.records}

    decisions = {}
    for run in asked:
        steps, twin = run.settings["steps"], by_name.get(run.run)
        if twin and not is_a_part and run.run in held.lengthened:
            steps = max(steps, twin.settings["steps"])
        if run.arm in by_arm:
            conflict = _differing_setting(run, [twin or by_arm[run.arm]])
        else:
            conflict = _with_the_arms(run, asked, held.records)
        if conflict:
            decisions[run.run] = Decision(Status.CONFLICT, steps, conflict)
        elif twin:
            decisions[run.run] = _by_steps(twin, steps, held)
        else:
            decisions[run.run] = Decision(Status.NEW, steps)

    go_further = all(
        decision.status is Status.LONGER or name in held.lengthened
        for name, decision in decisions.items()
    )
    for left_out in [record for record in held.records if record.run not in decisions]:
        steps = left_out.settings["steps"]
        if go_further:
            decisions[left_out.run] = _by_steps(left_out, steps, held)
        else:
            conflict = _leaving_out(left_out, asked, held.records)
            decisions[left_out.run] = Decision(Status.CONFLICT, steps, conflict)
    return decisions


def _by_steps(twin: Record, steps: int, held: Held) -> Decision:
    planned, schedule = twin.settings["steps"], twin.settings["schedule"]
    reached = held.reached.get(twin.run, 0)
    if steps != planned and schedule != "constant":
        had = f"{planned} under schedule={schedule}"
        return Decision(Status.CONFLICT, steps, Conflict("steps", had, steps))
    if steps < reached:
        had = f"{reached} already trained for {twin.run}"
        return Decision(Status.CONFLICT, steps, Conflict("steps", had, steps))
    if steps > planned:
        return Decision(Status.LONGER, steps)
    if steps == reached:
        return Decision(Status.FINISHED, steps)
    return Decision(Status.UNFINISHED, steps)


def _by_their_names_in(held: Sequence[Record], asked: Sequence[Record]) -> list[Record]:
    """A part of a grid goes by shorter names, so its runs are found by seeds and settings."""
    by_seeds, renamed = defaultdict(list), []
    for record in held:
        by_seeds[record.seeds].append(record)
    for run in asked:
        twins = [x for x in by_seeds[run.seeds] if not _differing_setting(run, [x])]
        if len(twins) == 1:
            renamed.append(dataclasses.replace(run, run=twins[0].run, arm=twins[0].arm))
        else:
            renamed.append(run)
    return renamed


def _differing_setting(run: Record, held: Iterable[Record]) -> Conflict | None:
    """The first setting in which `run` differs from all of them, if any but `steps` does."""
    for name, value in run.settings.items():
        values = [record.settings.get(name, value) for record in held]
        if name != "steps" and value not in values:
            return Conflict(name, _listed(values), value)
    return None


def _with_the_arms(run: Record, asked: Sequence[Record], held: Sequence[Record]) -> Conflict:
    arms = {record.arm: record for record in held}
    others = Conflict("arms", _listed(arms), _listed(x.arm for x in asked))
    return _differing_setting(run, arms.values()) or others


def _leaving_out(run: Record, asked: Sequence[Record], held: Sequence[Record]) -> Conflict:
    own_arm = [[x for x in records if x.arm == run.arm] for records in (held, asked)]
    if not own_arm[1]:
        return Conflict("arms", *(_listed(x.arm for x in records) for records in (held, asked)))
    if any("init_seed" in records[0].swept for records in own_arm):  # a crossed design
        return Conflict("runs", *(_listed(x.run for x in records) for records in own_arm))
    return Conflict("seeds", *(plain_seeds([x.init_seed for x in records]) for records in own_arm))


def _listed(values: Iterable[Any]) -> str:
    return shorten(",".join(dict.fromkeys(map(str, values))), 200)


class Work(NamedTuple):
    config: SweepConfig  # the whole sweep that the folder is to hold
    replaces: bool  # whether it extends a finished result, and so grows in the in-progress folder


def work_for(config: SweepConfig) -> Work:
    """Reconcile a sweep with its folder, and with an extension that is under way there.

    Raises:
        InputError: If the folder holds anything but this sweep, or one that it extends.
    """
    if not config.invocation.out:
        config = as_it_was_begun(config, Folder(config.with_former_defaults().folder))
    home = Folder(config.folder).readable
    if home.saved_config() is None:
        return Work(config, replaces=False)
    config, extends = _joined_with(as_it_was_begun(config, home), home)
    if extends and home.in_progress.saved_config():
        return Work(_joined_with(config, home.in_progress, is_extension=True)[0], replaces=True)
    return Work(config, replaces=extends and home.is_finished)


def as_it_was_begun(config: SweepConfig, folder: Folder) -> SweepConfig:
    """A folder from an earlier release goes on with that release's defaults."""
    if not folder.is_ours or folder.saved_config() is None:
        return config
    revision = revision_of(folder.read_config())
    if revision < DEFAULTS_SINCE:
        config = config.with_former_defaults()
    return dataclasses.replace(config, revision=revision)


def _joined_with(
    config: SweepConfig, folder: Folder, is_extension: bool = False
) -> tuple[SweepConfig, bool]:
    """The sweep that the folder should hold afterwards, and whether that is more than it does."""
    saved = folder.read_config()
    if "arms" not in saved:
        raise InputError(f"{folder.path} holds an analysis, not a sweep. Choose another out.")
    asked, held = _compared(config, saved, folder)
    if is_extension:
        held = held._replace(lengthened=())
    decisions = reconcile(asked, held)
    for decision in decisions.values():
        if decision.conflict:
            raise InputError(_refusal(decision.conflict, config, saved, folder, is_extension))

    extends = any(x.status in (Status.LONGER, Status.NEW) for x in decisions.values())
    revision = revision_of(saved)
    changes = [x for run in held.records for x in changes_since(revision, run.settings)]
    if changes:
        config = dataclasses.replace(config, outdated=changes[0])
        if any(x.status is not Status.FINISHED for x in decisions.values()):
            refuse_outdated(config)

    whole, is_a_part = config, len(decisions) > len(asked)
    if is_a_part:
        further = list(decisions)[: len(asked)]
        notice = f"Only these of the folder's runs go further: {shorten(', '.join(further), 200)}."
        whole = _as_saved(config, saved, folder)
        whole = dataclasses.replace(whole, notices=(*config.notices, notice))
    usual = {x.name: x.settings["steps"] for x in dataclasses.replace(whole, steps_by_run={}).runs}
    apart = {name: x.steps for name, x in decisions.items() if x.steps != usual[name]}
    if is_a_part or apart != config.steps_by_run:
        config = dataclasses.replace(whole, steps_by_run=apart).with_folder(config.folder)
    return config, extends


def refuse_outdated(config: SweepConfig) -> None:
    if config.outdated:
        raise InputError(
            f"{config.folder} was trained by an earlier release, and {config.outdated} has changed "
            "since. To train on would mix the two. Choose another out."
        )


def _compared(
    config: SweepConfig, saved: Mapping[str, Any], folder: Folder
) -> tuple[list[Record], Held]:
    """Both sides' runs. What a folder records once for all is compared as a setting of each."""
    try:
        records = folder.records()
    except InputError:  # the sweep will write the index again
        records = _as_saved(config, saved, folder).records
    is_checked = config.fingerprints and not (
        config.invocation.same_code and _is_from_other_versions(saved, config)
    )

    def completed(
        records: Sequence[Record], plain: Mapping[str, Any], unsaid: dict
    ) -> list[Record]:
        known = plain.get("fingerprints", {})
        of_all = {"task": plain.get("task"), "from_python": plain.get("from_python")}
        if is_checked:
            of_all |= {does: known.get(name) for name, does in FINGERPRINTED.items()}
        return [dataclasses.replace(x, settings=of_all | unsaid | x.settings) for x in records]

    if folder.is_finished:
        reached = {record.run: record.settings["steps"] for record in records}
    else:
        reached = checkpoints.steps_reached(folder.checkpoints)
    records = completed(records, saved, config.unrecorded_defaults)
    held = Held(records, reached, saved.get(STEPS_BY_RUN, {}))
    # A setting that does nothing cannot make a run another one.
    asked = [
        dataclasses.replace(record, settings=_without(record.settings, config.unused_settings(run)))
        for record, run in zip(config.records, config.runs, strict=True)
    ]
    return completed(asked, config.to_plain(), {}), held


def _without(settings: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


def _as_saved(config: SweepConfig, saved: Mapping[str, Any], folder: Folder) -> SweepConfig:
    """The folder's settings, with the objects from Python that only `config` has."""

    def layer(plain: Mapping[str, Any], given: Layer) -> Layer:
        same = plain_layer(given)
        differing = {name: value for name, value in plain.items() if same.get(name) != value}
        parsed = given | parse_layer(config.fields, differing, folder.path)
        return {name: parsed[name] for name in plain}

    shared = _without(saved, NOT_SETTINGS)
    return dataclasses.replace(
        config,
        recipe=saved["recipe"],
        settings=config.settings | layer(shared, config.settings),
        arms={arm: layer(own, config.arms.get(arm, {})) for arm, own in saved["arms"].items()},
        steps_by_run=saved.get(STEPS_BY_RUN, {}),
    )


def _is_from_other_versions(saved: Mapping[str, Any], config: SweepConfig) -> bool:
    """Other versions of the libraries may trace the same code to another program."""
    return saved.get("fingerprints", {}).get("traced_by") != config.fingerprints["traced_by"]


def _refusal(
    conflict: Conflict,
    config: SweepConfig,
    saved: Mapping[str, Any],
    folder: Folder,
    is_extension: bool,
) -> str:
    setting, held, asked = conflict
    if setting not in FINGERPRINTED.values():
        found = f"{setting}={held}, not {asked}"
    elif _is_from_other_versions(saved, config):
        return (
            f"{config.folder} was written by other versions of the libraries, so there is no "
            "telling whether your task, optimiser and measures still compute the same. If you have "
            "not changed them, give same_code=true. Otherwise choose another out."
        )
    else:
        return (
            f"{config.folder} holds a sweep that {setting} differently, though its code has the "
            "same names. Choose another out, or give the same task, goal, optimiser and measures."
        )
    if is_extension:
        return (
            f"{config.folder} is being extended to {found}. Repeat that, choose another out, or "
            f"delete {folder.path} to give that extension up."
        )
    return (
        f"{config.folder} holds a sweep with {found}. Choose another out, or repeat its settings: "
        "only seeds, and steps at a constant rate, may be raised."
    )
