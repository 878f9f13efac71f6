"""The settings that every sweep has, beside those of its task."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass
from typing import Any

import numpy as np

from repuniv_jax._config.analyses import ANALYSES, analyses
from repuniv_jax._config.registry import CUSTOM, study_fields, working_studies
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.files import with_home
from repuniv_jax._core.settings import (
    Settings,
    as_arguments,
    choice,
    fields_of,
    flag,
    integer,
    local_path,
    number,
    optional,
    setting,
    split_list,
    text,
    word_or,
)
from repuniv_jax._store.saved_weights import SavedWeights, read_saved_weights

MAX_STEPS = 10**9
PRECISIONS = ("float32", "mixed", "bfloat16x6", "tf32", "bfloat16")
_MAX_MEASUREMENTS = 100_000
_OPTIMIZERS = ("adamw", "adam", "sgd", "muon", "soap")
_WITH_ADAM = ("adamw", "adam", "muon", "soap")

FRESH = "fresh"

MAX_RUNS = 10_000
OF_THE_CLUSTER = ("coordinator", "num_processes", "process_id", "detect_cluster")


def _part_of_the_rate(name: str) -> Callable[[Mapping[str, Any]], str | None]:
    def why_unused(settings: Mapping[str, Any]) -> str | None:
        if isinstance(settings["optimizer"], str) or callable(settings["optimizer"]):
            return None
        return (
            f"An optimiser that is already made has its own rate and decay. For {name} to apply, "
            "give the function that makes it, as in optimizer=optax.adamw."
        )

    return why_unused


def _only_for(*optimizers: str, in_optax: str = "") -> Callable[[Mapping[str, Any]], str | None]:
    def why_unused(settings: Mapping[str, Any]) -> str | None:
        optimizer = settings["optimizer"]
        if not isinstance(optimizer, str):
            reason = "An optimiser from Python is not told it. Set it in the optimiser"
            if in_optax:
                reason += f", as in functools.partial(optax.adamw, {in_optax}=...)"
            return f"{reason}."
        if optimizer not in optimizers:
            return f"Only optimizer={' or '.join(optimizers)} has it."
        return None

    return why_unused


def _unless_crossed(settings: Mapping[str, Any]) -> str | None:
    if settings.get("init_seeds") or settings.get("split_seeds"):
        return "Give either seeds, or init_seeds and split_seeds."
    return None


def _unless_weights_are_fixed(settings: Mapping[str, Any]) -> str | None:
    init = settings["init"]
    is_fixed = not (init == FRESH or callable(init) or getattr(init, "has_several_runs", False))
    if is_fixed and not settings["init_noise"] and len(settings["init_seeds"] or ()) > 1:
        return "init gives every run the same weights. Add init_noise, or vary split_seeds."
    return None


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


@dataclass(frozen=True)
class Seeds(Settings):
    seeds: tuple[int, ...] = setting(
        1, _seeds, "50 means 0..49; [3,7] means those", why_unused=_unless_crossed
    )
    init_seeds: tuple[int, ...] | None = setting(
        None,
        optional(_seeds),
        "crossed design: seeds of the initial weights",
        why_unused=_unless_weights_are_fixed,
    )
    split_seeds: tuple[int, ...] | None = setting(
        None, optional(_seeds), "crossed design: seeds of the data"
    )


def _optimizer(value: Any) -> Any:
    is_from_python = callable(value) or (hasattr(value, "init") and hasattr(value, "update"))
    if is_from_python:
        return value
    return choice(*_OPTIMIZERS)(value)


def takes(function: Callable, argument: str) -> bool:
    """Whether a function has this keyword argument, or takes any."""
    parameters = inspect.signature(function).parameters
    return argument in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())


def check_optimizer_function(optimizer: Any, weight_decay: float) -> None:
    """Refuse a function that could not be told the settings which the folder would record."""
    if not callable(optimizer):
        return
    name = getattr(optimizer, "__name__", "the optimizer")
    if not takes(optimizer, "learning_rate"):
        raise InputError(f"{name} takes no learning_rate. Call it, and give what it returns.")
    if weight_decay and not takes(optimizer, "weight_decay"):
        raise InputError(
            f"{name} takes no weight_decay, which is {weight_decay:g} here. Give weight_decay=0, "
            "or a function that takes it, as optax.adamw does."
        )


@dataclass(frozen=True)
class Rates(Settings):
    """Traced, so runs that differ only here share one stack."""

    lr: float = setting(
        1e-3, number(0, 1e6, above=True), "learning rate", why_unused=_part_of_the_rate("lr")
    )
    weight_decay: float = setting(
        1.0,
        number(0, 1e6),
        "weight decay, on every weight",
        why_unused=_part_of_the_rate("weight_decay"),
    )


@dataclass(frozen=True)
class Training(Settings):
    """Static: compiled into the step."""

    steps: int = setting(250_000, integer(0, MAX_STEPS), "optimiser steps")
    optimizer: Any = setting("adamw", _optimizer, "adamw, adam (with L2), sgd, muon or soap")
    beta1: float = setting(
        0.9, number(0, 1, below=True), "momentum", why_unused=_only_for(*_OPTIMIZERS, in_optax="b1")
    )
    beta2: float = setting(
        0.98,
        number(0, 1, below=True),
        "decay of the second moment",
        why_unused=_only_for(*_WITH_ADAM, in_optax="b2"),
    )
    eps: float = setting(
        1e-8,
        number(0, 1, above=True),
        "Adam's epsilon",
        why_unused=_only_for(*_WITH_ADAM, in_optax="eps"),
    )
    adam_lr_scale: float = setting(
        1.0,
        number(0, 1e6, above=True),
        "muon, soap: multiple of lr for weights left to Adam",
        why_unused=_only_for("muon", "soap"),
    )
    schedule: str = setting(
        "constant",
        choice("constant", "linear", "cosine"),
        "constant, linear (to zero over the second half) or cosine",
        why_unused=_part_of_the_rate("schedule"),
    )
    warmup_steps: int = setting(
        0,
        integer(0, MAX_STEPS),
        "steps of linear warm-up",
        why_unused=_part_of_the_rate("warmup_steps"),
    )
    clip: float | None = setting(
        None, optional(number(0, 1e9, above=True)), "largest gradient norm, or none"
    )
    precision: str = setting(
        "float32",
        choice(*PRECISIONS),
        "how products round: float32, mixed (has a GPU kernel), bfloat16x6, tf32 or bfloat16",
    )
    measure_every: int = setting(250, integer(1, MAX_STEPS), "steps between measurements")
    snapshots: int = setting(12, integer(2, 1000), "log-spaced copies of the weights to keep")
    stop_after: int | None = setting(
        None,
        optional(integer(0, MAX_STEPS)),
        "end each run this many steps after it reaches its goal",
        is_addition=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps / self.measure_every > _MAX_MEASUREMENTS:
            raise InputError(
                f"steps={self.steps} with measure_every={self.measure_every} makes over "
                f"{_MAX_MEASUREMENTS:,} measurements. Raise measure_every."
            )


def _names_of_weights() -> list[str]:
    """The words for weights that any study builds."""
    return [name for study in working_studies().values() for name, _ in study.named_weights]


def _init(value: Any) -> Any:
    if isinstance(value, SavedWeights) or callable(value):
        return value
    if isinstance(value, Mapping):
        from repuniv_jax._core.trees import by_name  # whoever has weights has imported jax

        return SavedWeights("weights", {k: np.asarray(x) for k, x in by_name(value).items()})
    word = str(value).strip().lower()
    if word in (FRESH, "none"):
        return FRESH
    if word in _names_of_weights():
        return word
    saved = read_saved_weights(with_home(text(value)))
    if saved:
        return saved
    raise InputError(
        "there is no such file or sweep folder. Give a file of weights, a sweep's FOLDER, "
        f"FOLDER@STEP, or one of: {', '.join([FRESH, *_names_of_weights()])}."
    )


@dataclass(frozen=True)
class Beginning(Settings):
    """Applied on the host, so runs that differ only here share one stack."""

    init: Any = setting(
        FRESH,
        _init,
        "a file of weights, a sweep's FOLDER or FOLDER@STEP, or a word such as constructed",
        takes_files=True,
        is_addition=True,
    )
    init_noise: float = setting(
        0.0, number(0, 1e6), "std of Gaussian noise on each starting weight", is_addition=True
    )


USUAL_FORK_NOISE = 1e-3
"""A sweep that forks gets it, unless it gives its own. Others record 0."""


def _unless_forked(settings: Mapping[str, Any]) -> str | None:
    if settings["fork_at"] is None:
        return "Give fork_at too, the step at which to fork."
    return None


@dataclass(frozen=True)
class Forking(Settings):
    """Traced, so runs that differ only here share one stack."""

    fork_at: int | None = setting(
        None,
        optional(integer(0, MAX_STEPS)),
        "the step at which each seed splits into children",
        is_addition=True,
    )
    forks: int = setting(
        4, integer(1, 1000), "children of each seed", is_addition=True, why_unused=_unless_forked
    )
    fork_noise: float = setting(
        0.0,
        number(0, 1e6),
        "std of the Gaussian noise that a child gets on each weight",
        is_addition=True,
        why_unused=_unless_forked,
    )


def check_fork(settings: Mapping[str, Any]) -> None:
    at, steps = settings["fork_at"], settings["steps"]
    if at is not None and at >= steps > 0:
        raise InputError(
            f"fork_at={at} leaves no steps after the fork. Keep it below steps={steps}."
        )


def unless_drawn(settings: Mapping[str, Any]) -> str | None:
    """The `why_unused` of a setting that only shapes the task's own initial weights."""
    if settings["init"] == FRESH or callable(settings["init"]):
        return None
    return "init replaces the weights that it would shape."


def is_fresh(settings: Mapping[str, Any]) -> bool:
    return settings["init"] == FRESH and not settings["init_noise"]


@dataclass(frozen=True)
class Placement(Settings):
    """Where the runs are computed. A sweep may resume with other values."""

    seed_mapping: int | str = setting(
        "auto",
        word_or(("auto", "vmap", "loop"), integer(1, 10_000)),
        "auto, vmap, loop, or the number of seeds to vmap at once",
    )
    devices: int | str = setting(
        "auto", word_or(("auto",), integer(1, 1024)), "local devices to use; on a CPU, one per core"
    )
    memory_gb: float | str = setting(
        "auto", word_or(("auto",), number(0, 1e6, above=True)), "memory to plan for, per device"
    )
    kernel: str = setting(
        "auto", choice("auto", "native", "xla"), "auto, native (ours, in C++ or CUDA) or xla"
    )
    autotune: bool | str = setting(
        "auto", word_or(("auto",), flag), "GPU: time the step's kernels; auto does for long sweeps"
    )
    compilation_cache: bool = setting(True, flag, "keep compiled programs in the user's cache")


def _address(value: Any) -> str:
    match = re.fullmatch(r"\S+:([0-9]{1,5})", str(value))
    if not match or not 0 < int(match[1]) < 2**16:
        raise InputError("give host:port, as in node01:1234.")
    return str(value)


@dataclass(frozen=True)
class Invocation(Placement):
    """How to go about a sweep, rather than what to train. Not part of config.yaml."""

    out: str | None = setting(
        None, optional(local_path), "the sweep folder; by default under runs/"
    )
    dry_run: bool = setting(False, flag, "only print the runs, and estimate memory, disk and time")
    analysis: Any = setting(
        True, analyses, f"false stops after training. Or list some of {', '.join(ANALYSES)}"
    )
    checkpoint_every: float = setting(60.0, number(0, 1e9), "seconds between checkpoints")
    same_code: bool = setting(
        False, flag, "after an upgrade: your own task or optimiser is still the one in out"
    )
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

    @property
    def has_several_processes(self) -> bool:
        return (self.coordinator is not None or self.detect_cluster) and not self.dry_run


def run_fields(task: str) -> dict[str, Field]:
    """The settings that one run has one value of, and that a comma list sweeps."""
    general = fields_of(Rates, Training, Beginning, Forking)
    if task == CUSTOM:
        return general
    own = study_fields(task)
    taken = own.keys() & {*general, *fields_of(Seeds, Invocation), "task", "arms"}
    if taken:
        raise InputError(
            f"The study {task} has a field {min(taken)}, which is our setting. Rename it."
        )
    return own | general


def pick(declared: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that a settings class declares."""
    return as_arguments(values, fields_of(declared))
