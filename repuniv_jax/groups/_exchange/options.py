"""What `analyze` can be told about a network whose file does not say."""

from dataclasses import dataclass

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._settings import ACTIVATION, EMBEDDING, NORM, OPERATION
from repuniv_jax.study import Settings, optional, setting, text


@dataclass(frozen=True)
class ReadingOptions(Settings):
    group: Group | None = setting(None, optional(make_group), "the group, in the network's order")
    train_mask: str | None = setting(None, optional(text), "an .npy of the n x n training pairs")
    operation: str | None = setting(None, optional(OPERATION), "product (if unsaid) or quotient")
    activation: str | None = setting(None, optional(ACTIVATION), "relu (if unsaid), gelu or square")
    norm: str | None = setting(None, optional(NORM), "layer or rms, for a norm without weights")
    embedding: str | None = setting(
        None, optional(EMBEDDING), "tied, for a transformer without W_U"
    )
