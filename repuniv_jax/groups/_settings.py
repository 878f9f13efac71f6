"""The settings of the group task. Defaults are the paper's."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._splits import TrainMask, block_size, make_train_mask
from repuniv_jax.study import (
    InputError,
    Settings,
    choice,
    flag,
    integer,
    number,
    optional,
    setting,
    shorten,
    text,
    unless_drawn,
    word_or,
)

_ACTIVATION = choice("relu", "gelu", "square")
_NORM = choice("none", "layer", "rms", "final")
_EMBEDDING = choice("learned", "tied", "one_hot")
_OPERATION = choice("product", "quotient")
_RECORDED = ("logits", "logits+neurons")  # what `analyze` calls a network without weights

MAX_WIDTH = 16_384

_width = integer(1, MAX_WIDTH)
_added = functools.partial(setting, is_addition=True)


def _model(value: Any) -> str:
    if value in _RECORDED:
        return value
    return choice("mlp", "transformer")(value)


def _irrep_name(value: Any) -> str:
    name = text(value).replace(" ", "")
    if name.isdecimal():
        raise InputError("give an irrep's name, such as sign, freq_3 or [3,2].")
    return name


def _of(model: str, instead: str = "") -> Callable[[Mapping[str, Any]], str | None]:
    def why_unused(settings: Mapping[str, Any]) -> str | None:
        if settings["model"] == model:
            return None
        reason = f"Only model={model} has it."
        if instead:
            reason += f" For the {settings['model']}, give {instead}."
        return reason

    return why_unused


def _unless_embedded(settings: Mapping[str, Any]) -> str | None:
    if settings["model"] == "mlp" and settings["embedding"] == "one_hot":
        return "A one-hot embedding has no width."
    return _of("mlp", "d_model")(settings)


def _unless_boosted(settings: Mapping[str, Any]) -> str | None:
    if settings["boost_irrep"] and settings["boost"] == 1:
        return "It is scaled by boost, which is 1. Give another, as in boost=2."
    return None


def _unless_masked(settings: Mapping[str, Any]) -> str | None:
    if settings["train_mask"]:
        return "train_mask already says which pairs are trained on."
    return None


class _TakingLoss(type):
    """Lets a class take `loss=`, although a task's `loss` is a method and so cannot be a field."""

    def __call__(cls, *arguments: Any, loss: str | None = None, **settings: Any) -> Any:
        if loss:
            settings["loss_name"] = loss
        return super().__call__(*arguments, **settings)


@dataclass(frozen=True)
class GroupSettings(Settings, metaclass=_TakingLoss):
    """The settings of `GroupTask`, which is what the analyses take."""

    group: Group = setting(
        "S5",
        make_group,
        "Cn, Dn, Sn, An, Un, Qn, Dicn, SL(2,p), PSL(2,p), C3xS4, generators, a file",
        takes_files=True,
    )
    model: str = setting("mlp", _model, "mlp or transformer")
    train_frac: float = setting(
        0.4, number(0, 1, above=True), "share of the pairs to train on", why_unused=_unless_masked
    )
    activation: str = setting("relu", _ACTIVATION, "relu, gelu or square")
    d_embed: int = setting(256, _width, "mlp: width of each embedding", why_unused=_unless_embedded)
    d_hidden: int = setting(128, _width, "mlp: neurons", why_unused=_of("mlp", instead="d_mlp"))
    d_model: int = setting(
        128, _width, "transformer: residual width", why_unused=_of("transformer", instead="d_embed")
    )
    n_heads: int = setting(
        4, integer(1, 256), "transformer: attention heads", why_unused=_of("transformer")
    )
    d_head: int = setting(32, _width, "transformer: width of a head", why_unused=_of("transformer"))
    d_mlp: int = setting(
        512, _width, "transformer: neurons", why_unused=_of("transformer", instead="d_hidden")
    )
    block_rows: int | str = setting(
        "auto", word_or(("auto",), integer(1, 2**30)), "training pairs held in memory at once"
    )
    embedding_grad: str = setting(
        "auto", choice("auto", "scatter", "matmul"), "auto, scatter (CPU) or matmul (GPU, TPU)"
    )
    n_layers: int = _added(1, integer(1, 64), "hidden layers, or blocks")
    bias: bool = _added(False, flag, "whether every layer has biases")
    norm: str = _added("none", _NORM, "none, layer, rms, or final (one LayerNorm, the last)")
    embedding: str = _added(
        "learned",
        _EMBEDDING,
        "learned, one_hot, or tied (mlp: a and b share it; transformer: W_U does)",
    )
    init_scale: float = _added(
        1.0, number(0, 1e6, above=True), "multiplies every initial matrix", why_unused=unless_drawn
    )
    batch_size: int | str = _added(
        "full", word_or(("full",), integer(1, 2**30)), "pairs drawn for each step, or full"
    )
    operation: str = _added("product", _OPERATION, "product (ab) or quotient (a b^-1)")
    boost_irrep: str | None = _added(
        None,
        optional(_irrep_name),
        "an irrep to scale in the initial embeddings",
        why_unused=_unless_boosted,
    )
    boost: float = _added(1.0, number(0, 1e6), "what to scale it by")
    train_mask: TrainMask | None = setting(
        None,
        optional(make_train_mask),
        "an .npy of the n x n pairs to train on",
        takes_files=True,
        is_addition=True,
    )
    split: str = _added(
        "random",
        choice("random", "rows", "cosets"),
        "what is held out: random (single pairs), rows or cosets",
        why_unused=_unless_masked,
    )
    label_noise: float = _added(0.0, number(0, 1), "share of the training pairs to label wrongly")
    loss_name: str = _added(
        "cross_entropy", choice("cross_entropy", "mse"), "cross_entropy or mse", typed_as="loss"
    )
    own_neurons: int | None = _added(
        None,
        optional(integer(0, 2**30)),
        "recorded for a subclass with its own forward pass",
        why_unused=lambda _: "It is only recorded. Override GroupTask.forward for your own model.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_data()
        has_fixed_tokens = (self.model, self.embedding) == ("transformer", "one_hot")
        if has_fixed_tokens and self.d_model <= self.group.order:
            raise InputError(
                f"embedding=one_hot needs a dimension for each element of {self.group} and for "
                f"'='. Give d_model={self.group.order + 1} or more."
            )
        if self.boost_irrep is not None:
            self.group.irrep(self.boost_irrep)
            if has_fixed_tokens:
                raise InputError("A one-hot transformer has no embeddings to boost. Drop either.")
        elif self.boost != 1:
            names = shorten(", ".join(self.group.irrep_names[1:]), 200)
            raise InputError(f"boost={self.boost:g} needs boost_irrep=, which is one of {names}.")

    def _check_data(self) -> None:
        n = self.group.order
        if self.train_mask:
            if len(self.train_mask.cells) != n or not self.n_train:
                raise InputError(
                    f"train_mask={self.train_mask} has {len(self.train_mask.cells)} rows and "
                    f"{self.n_train} training pairs. For {self.group} it must be {n} x {n}, and "
                    "mark at least one pair."
                )
        elif self.n_train == 0 or (self.train_frac < 1 and not self.has_test_pairs):
            empty = "training" if self.n_train == 0 else "test"
            blocks = "pairs" if self.split == "random" else f"blocks under split={self.split}"
            raise InputError(
                f"train_frac={self.train_frac:g} leaves the {empty} set empty: {self.group} has "
                f"only {n**2 // block_size(self.group, self.split)} {blocks}. Choose a value "
                "nearer to 0.5."
            )
        if self.label_noise and (n == 1 or not round(self.label_noise * self.n_train)):
            raise InputError(
                f"label_noise={self.label_noise:g} would change none of the {self.n_train} "
                "training pairs. Raise it."
            )

    @property
    def has_known_weights(self) -> bool:
        """Whether it is one of our architectures, so that the analyses can read its weights."""
        return not self.is_recorded and self.own_neurons is None

    @property
    def is_recorded(self) -> bool:
        """Whether only the network's outputs are known, and not its weights."""
        return self.model in _RECORDED

    @property
    def n_neurons(self) -> int:
        """The width of the last layer."""
        if self.own_neurons is not None:
            return self.own_neurons
        return {"transformer": self.d_mlp, "logits": 0}.get(self.model, self.d_hidden)

    @property
    def is_shallow(self) -> bool:
        """Whether it has one layer and no norm, as the paper's networks do."""
        return self.n_layers == 1 and self.norm == "none" and self.has_known_weights

    @property
    def answers(self) -> Int[np.ndarray, "n n"]:
        """The correct output for each a and b."""
        table = self.group.table
        if self.operation == "product":
            return table
        return table[:, self.group.inverse]

    @property
    def has_test_pairs(self) -> bool:
        return self.n_train < self.group.order**2

    @property
    def n_train(self) -> int:
        if self.train_mask:
            return int(self.train_mask.cells.sum())
        size = block_size(self.group, self.split)
        # Rounding first keeps 0.29 * 100 from flooring to 28.
        return size * math.floor(round(self.train_frac * self.group.order**2 / size, 6))


@dataclass(frozen=True)
class ReadingOptions(Settings):
    """What `analyze` can be told about a network whose file does not say."""

    group: Group | None = setting(None, optional(make_group), "the group, in the network's order")
    train_mask: str | None = setting(None, optional(text), "an .npy of the n x n training pairs")
    operation: str | None = setting(None, optional(_OPERATION), "product (if unsaid) or quotient")
    activation: str | None = setting(
        None, optional(_ACTIVATION), "relu (if unsaid), gelu or square"
    )
    norm: str | None = setting(None, optional(_NORM), "layer or rms, for a norm without weights")
    embedding: str | None = setting(
        None, optional(_EMBEDDING), "tied, for a transformer without W_U"
    )
