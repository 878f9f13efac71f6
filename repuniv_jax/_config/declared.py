"""The settings that every sweep has, beside its task's and its training's."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import Field, dataclass
from typing import Any

from repuniv_jax._config.beginnings import Beginning
from repuniv_jax._config.registry import CUSTOM
from repuniv_jax._config.task_fields import study_fields
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import (
    Settings,
    fields_of,
    flag,
    integer,
    number,
    optional,
    setting,
    split_list,
    text,
)
from repuniv_jax._core.training_settings import Placement, Rates, Training

MAX_RUNS = 10_000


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
    ((commonest, count),) = Counter(seeds).most_common(1)
    if count > 1:
        raise InputError(f"seed {commonest} is listed twice. List each once.")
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


def run_fields(task: str) -> dict[str, Field]:
    """The settings that one run has one value of, and that a comma list sweeps."""
    own, general = (
        {} if task == CUSTOM else study_fields(task),
        fields_of(Rates, Training, Beginning),
    )
    if taken := sorted(own.keys() & {*general, *fields_of(Seeds, Invocation), "task", "arms"}):
        raise InputError(
            f"The study {task} has a field {taken[0]}, which is our setting. Rename it."
        )
    return own | general


def pick(declared: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that a settings class declares."""
    return {name: values[name] for name in fields_of(declared) if name in values}
