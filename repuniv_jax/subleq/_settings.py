"""The settings of the SUBLEQ task."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from repuniv_jax.study import (
    InputError,
    Settings,
    choice,
    flag,
    integer,
    number,
    setting,
    unless_drawn,
    word_or,
)
from repuniv_jax.subleq._computer.machine import INSTRUCTIONS, Machine, make_machine

_width = integer(1, 16_384)

NORMS = ("none", "layer", "rms")

GOOD_ACCURACY = 0.99
"""A network has learned the step if it gets this share of next states exactly right."""
RESCALING = 4
"""The factor between a network and the copy that is the control for interpolation."""


def _unless_computing(settings: Mapping[str, Any]) -> str | None:
    if settings["instruction"] == "reverse":
        return "instruction=reverse scores every cell alike, of plain states."
    return None


@dataclass(frozen=True)
class SubleqSettings(Settings):
    """The settings of `SubleqTask`, which is what the analyses take."""

    machine: Machine = setting("8bit", make_machine, "8bit, 16bit, or cells and bits: 16x6bit")
    instruction: str = setting("subleq", choice(*INSTRUCTIONS), ", ".join(INSTRUCTIONS))
    d_model: int = setting(64, _width, "residual width")
    n_layers: int = setting(4, integer(1, 64), "blocks")
    n_heads: int = setting(4, integer(1, 256), "heads per block; must divide d_model")
    d_mlp: int = setting(128, _width, "neurons per block")
    activation: str = setting("relu", choice("relu", "gelu", "square"), "relu, gelu or square")
    norm: str = setting("none", choice(*NORMS), "none, layer or rms")
    dropout: float = setting(0.0, number(0, 1, below=True), "dropout rate")
    init_std: float | str = setting(
        "auto",
        word_or(("auto",), number(0, 100, above=True)),
        "of every matrix; auto is 1 for embeddings, and scaled by width elsewhere",
        why_unused=unless_drawn,
    )
    batch_size: int = setting(64, integer(1, 2**16), "states per step")
    changed_weight: float = setting(
        8.0,
        number(0, 1e6, above=True),
        "loss weight of pc and cell b",
        why_unused=_unless_computing,
    )
    scored_cells: int | str = setting(
        6,
        word_or(("all",), integer(1, 2048)),
        "other cells scored per state, or all",
        why_unused=_unless_computing,
    )
    curriculum: bool = setting(False, flag, "lengthen the programs at steps 8k, 20k and 36k")
    embedding_grad: str = setting(
        "auto", choice("auto", "scatter", "matmul"), "auto, scatter (CPU) or matmul (GPU, TPU)"
    )
    close_calls: float = setting(
        0.0,
        number(0, 1),
        "share of training states moved to the edge of branching or saturating",
        is_addition=True,
        why_unused=_unless_computing,
    )
    blank_memory: float = setting(
        0.0,
        number(0, 1),
        "share of training states whose unread cells are mostly zeroed",
        is_addition=True,
        why_unused=_unless_computing,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.d_model % self.n_heads:
            raise InputError(
                f"n_heads={self.n_heads} does not divide d_model={self.d_model}. Change either."
            )
        if self.machine.instruction not in ("subleq", self.instruction):
            raise InputError(f"For this machine, also give instruction={self.machine.instruction}.")
        machine = dataclasses.replace(self.machine, instruction=self.instruction)
        object.__setattr__(self, "machine", machine)

    @property
    def d_head(self) -> int:
        return self.d_model // self.n_heads
