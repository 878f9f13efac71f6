"""The settings that the engine reads, kept apart from it so that they load without jax."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import (
    Settings,
    choice,
    flag,
    integer,
    number,
    optional,
    setting,
    word_or,
)

MAX_STEPS = 10**9
PRECISIONS = ("float32", "mixed", "bfloat16x6", "tf32", "bfloat16")
_MAX_MEASUREMENTS = 100_000
_OPTIMIZERS = ("adamw", "adam", "sgd", "muon", "soap")


def _optimizer(value: Any) -> Any:
    is_from_python = callable(value) or (hasattr(value, "init") and hasattr(value, "update"))
    return value if is_from_python else choice(*_OPTIMIZERS)(value)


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

    lr: float = setting(1e-3, number(0, 1e6, above=True), "learning rate")
    weight_decay: float = setting(1.0, number(0, 1e6), "weight decay, on every weight")


@dataclass(frozen=True)
class Training(Settings):
    """Static: compiled into the step."""

    steps: int = setting(250_000, integer(0, MAX_STEPS), "optimiser steps")
    optimizer: Any = setting("adamw", _optimizer, "adamw, adam (with L2), sgd, muon or soap")
    beta1: float = setting(0.9, number(0, 1, below=True), "momentum")
    beta2: float = setting(0.98, number(0, 1, below=True), "decay of the second moment")
    eps: float = setting(1e-8, number(0, 1, above=True), "Adam's epsilon")
    adam_lr_scale: float = setting(
        1.0, number(0, 1e6, above=True), "muon, soap: multiple of lr for weights left to Adam"
    )
    schedule: str = setting(
        "constant",
        choice("constant", "linear", "cosine"),
        "constant, linear (to zero over the second half) or cosine",
    )
    warmup_steps: int = setting(0, integer(0, MAX_STEPS), "steps of linear warm-up")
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps / self.measure_every > _MAX_MEASUREMENTS:
            raise InputError(
                f"steps={self.steps} with measure_every={self.measure_every} makes over "
                f"{_MAX_MEASUREMENTS:,} measurements. Raise measure_every."
            )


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
        "auto", choice("auto", "native", "xla"), "auto, native (the MLP, in C++ or CUDA) or xla"
    )
    autotune: bool | str = setting(
        "auto", word_or(("auto",), flag), "GPU: time the step's kernels; auto does for long sweeps"
    )
    compilation_cache: bool = setting(True, flag, "keep compiled programs in the user's cache")
