"""Every setting of a sweep, and the one table of task names."""

import importlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import Field, dataclass
from typing import Any, NamedTuple

from repuniv_jax._errors import InputError
from repuniv_jax._settings import (
    Settings,
    describe,
    fields_of,
    flag,
    integer,
    number,
    optional,
    setting,
    split_list,
    text,
)
from repuniv_jax._task import Task
from repuniv_jax._training import Placement, Rates, Training
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.subleq._settings import SubleqSettings

MAX_RUNS = 10_000
CUSTOM = "custom"
"""The task name under which a user's own Task is recorded."""


class Family(NamedTuple):
    settings: type[Settings]
    task: str  # module:class, imported only when it is needed, since it imports jax
    default_recipe: str
    source_recipes: tuple[str, ...]  # the published settings, to compare others with


FAMILIES = {
    "group": Family(GroupSettings, "groups:GroupTask", "fast", ("paper", "paper-table")),
    "subleq": Family(SubleqSettings, "subleq:SubleqTask", "subleq", ("subleq-paper",)),
}


def _seeds(value: Any) -> tuple[int, ...]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) and re.search(r"[\[,]", value):
        value = split_list(value)
    if not isinstance(value, list | tuple | range):
        try:
            return tuple(range(integer(1, MAX_RUNS)(value)))
        except InputError as error:
            raise InputError(f"{error} Or list the seeds, as in [0] or [3,7].") from None
    if not 0 < len(value) <= MAX_RUNS:
        raise InputError(f"list from 1 to {MAX_RUNS:,} seeds.")
    seeds = tuple(map(integer(0, 2**32 - 1), value))
    for seed, count in Counter(seeds).most_common(1):
        if count > 1:
            raise InputError(f"seed {seed} is listed twice. List each once.")
    return seeds


def _address(value: Any) -> str:
    match = re.fullmatch(r"\S+:([0-9]{1,5})", str(value))
    if not match or not 0 < int(match[1]) < 2**16:
        raise InputError("give host:port, as in node01:1234.")
    return str(value)


@dataclass(frozen=True)
class Seeds(Settings):
    seeds: tuple[int, ...] = setting(1, _seeds, "50 means 0..49; [3,7] means those")
    init_seeds: tuple[int, ...] | None = setting(
        None, optional(_seeds), "crossed design: seeds of the initial weights"
    )
    split_seeds: tuple[int, ...] | None = setting(
        None, optional(_seeds), "crossed design: seeds of the data"
    )


@dataclass(frozen=True)
class Invocation(Placement):
    """How to go about a sweep, rather than what to train. Not part of config.yaml."""

    out: str | None = setting(None, optional(text), "the sweep folder; by default under runs/")
    dry_run: bool = setting(False, flag, "only print the runs, and estimate memory, disk and time")
    analysis: bool = setting(True, flag, "false stops after training; run again to finish")
    checkpoint_every: float = setting(60.0, number(0, 1e9), "seconds between checkpoints")
    coordinator: str | None = setting(
        None, optional(_address), "several hosts: host:port of the first"
    )
    num_processes: int | None = setting(None, optional(integer(1, 4096)), "several hosts: how many")
    process_id: int | None = setting(None, optional(integer(0, 4095)), "several hosts: this one")
    detect_cluster: bool = setting(False, flag, "take those three from Slurm or a TPU pod")

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [x is not None for x in (self.coordinator, self.num_processes, self.process_id)]
        if any(given) and (not all(given) or self.detect_cluster):
            raise InputError(
                "Give all of coordinator, num_processes and process_id, or detect_cluster=true."
            )
        if (self.process_id or 0) >= (self.num_processes or 1):
            raise InputError("process_id counts from 0, so it must be below num_processes.")


def run_settings(task: str) -> list[type[Settings]]:
    """The settings that one run has one value of, and that a comma list sweeps."""
    return [*([FAMILIES[task].settings] if task in FAMILIES else []), Rates, Training]


def run_fields(task: str) -> dict[str, Field]:
    return fields_of(*run_settings(task))


def pick(declared: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that a settings class declares."""
    return {name: values[name] for name in fields_of(declared) if name in values}


def make_task(task: str, values: Mapping[str, Any]) -> Task:
    module, name = FAMILIES[task].task.split(":")
    task_class = getattr(importlib.import_module(f"repuniv_jax.{module}"), name)
    return task_class(**pick(task_class, values))


def describe_settings() -> str:
    choosing = (
        f"  {'task':<18}{' or '.join(FAMILIES)}; the recipe sets it\n"
        f"  {'arms':<18}train only these of the recipe's arms"
    )
    sections = {
        "Runs": f"{describe(Seeds)}\n{choosing}",
        "Training": describe(Rates, Training),
        **{f"Task {name}": describe(family.settings) for name, family in FAMILIES.items()},
        "Folder and hardware": describe(Invocation),
    }
    return "\n\n".join(f"{title}:\n{lines}" for title, lines in sections.items())
