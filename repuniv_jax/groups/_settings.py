"""The settings of the group task. Defaults are the paper's."""

import math
from dataclasses import dataclass

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.study import InputError, Settings, choice, integer, number, setting, word_or

_width = integer(1, 16_384)


@dataclass(frozen=True)
class GroupSettings(Settings):
    """The settings of `GroupTask`, which is what the analyses take.

    Attributes:
        group: Cn, Dn, Sn, An, Qn, Dicn, SL(2,p), PSL(2,p), C3xS4, generators, a file.
        model: mlp or transformer.
        train_frac: share of the pairs to train on.
        activation: relu, gelu or square.
        d_embed: mlp: width of each embedding.
        d_hidden: mlp: neurons.
        d_model: transformer: residual width.
        n_heads: transformer: attention heads.
        d_head: transformer: width of a head.
        d_mlp: transformer: neurons.
        block_rows: training pairs held in memory at once.
        embedding_grad: auto, scatter (CPU) or matmul (GPU, TPU).
    """

    group: Group = setting(
        "S5",
        make_group,
        "Cn, Dn, Sn, An, Qn, Dicn, SL(2,p), PSL(2,p), C3xS4, generators, a file",
        takes_files=True,
    )
    model: str = setting("mlp", choice("mlp", "transformer"), "mlp or transformer")
    train_frac: float = setting(
        0.4, number(0, 1, above=True, below=True), "share of the pairs to train on"
    )
    activation: str = setting("relu", choice("relu", "gelu", "square"), "relu, gelu or square")
    d_embed: int = setting(256, _width, "mlp: width of each embedding")
    d_hidden: int = setting(128, _width, "mlp: neurons")
    d_model: int = setting(128, _width, "transformer: residual width")
    n_heads: int = setting(4, integer(1, 256), "transformer: attention heads")
    d_head: int = setting(32, _width, "transformer: width of a head")
    d_mlp: int = setting(512, _width, "transformer: neurons")
    block_rows: int | str = setting(
        "auto", word_or(("auto",), integer(1, 2**30)), "training pairs held in memory at once"
    )
    embedding_grad: str = setting(
        "auto", choice("auto", "scatter", "matmul"), "auto, scatter (CPU) or matmul (GPU, TPU)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        pairs = self.group.order**2
        if not 0 < self.n_train < pairs:
            empty = "training" if self.n_train == 0 else "test"
            raise InputError(
                f"train_frac={self.train_frac:g} leaves the {empty} set empty: {self.group} has "
                f"only {pairs} pairs. Choose a value nearer to 0.5."
            )

    @property
    def n_train(self) -> int:
        # Rounding first keeps 0.29 * 100 from flooring to 28.
        return math.floor(round(self.train_frac * self.group.order**2, 6))
