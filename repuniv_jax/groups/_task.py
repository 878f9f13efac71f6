"""Group composition as a Task."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import xarray as xr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from repuniv_jax._numerics import full_precision, squared_norm
from repuniv_jax._task import Data, Goal, Measures, Params, Trained
from repuniv_jax.groups import _kernel, _study
from repuniv_jax.groups._definitions import GROK_ACCURACY
from repuniv_jax.groups._loss import training_loss
from repuniv_jax.groups._models import initial_weights, plain_model
from repuniv_jax.groups._pairs import evaluate
from repuniv_jax.groups._settings import GroupSettings


@dataclass(frozen=True)
class GroupTask(GroupSettings):
    """Learn a group's multiplication table from a share of its entries.

    Its fields are the settings of the same names: `GroupTask(group="A5", model="transformer")`.
    """

    goal = Goal("grokked", "test_acc", GROK_ACCURACY)
    embeddings = ("W_a", "W_b", "W_E", "W_pos", "W_U")

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        n = self.group.order
        ranks = jax.random.permutation(data_key, n * n).reshape(n, n)
        return initial_weights(self, init_key), self.data_for(ranks < self.n_train)

    def data_for(self, train_mask: Bool[Array, "n n"]) -> Data:
        """A run's data, given which `n_train` pairs it trains on."""
        # `jnp.nonzero`, which is slow to compile.
        pairs = jnp.argsort(~jnp.ravel(train_mask), stable=True)[: self.n_train]
        a, b = jax.lax.div(pairs, self.group.order), jax.lax.rem(pairs, self.group.order)
        examples = jnp.stack([a, b, jnp.asarray(self.group.table)[a, b]])
        return {"train_mask": train_mask, "train_examples": examples}

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        return training_loss(self, params, data["train_examples"])

    @property
    def fits_kernel(self) -> bool:
        """Whether the native kernel can stand in for the gradient of `loss`."""
        has_own_loss = type(self).loss is not GroupTask.loss
        asks_for_xla = self.embedding_grad == "matmul" or self.block_rows != "auto"
        is_float32 = not jax.config.values["jax_enable_x64"]
        return self.model == "mlp" and is_float32 and not (has_own_loss or asks_for_xla)

    def load_kernel(self) -> None:
        """Build the native kernel, unless it is in the user's cache."""
        _kernel.load()

    def kernel_loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """`loss`, with its gradient from the native kernel."""
        return _kernel.training_loss(self, params, data["train_examples"])

    def measure(self, params: Params, data: Data) -> Measures:
        return evaluate(self, params, data["train_mask"]) | {"weight_norm_sq": squared_norm(params)}

    @full_precision
    def logits(
        self, params: Params, a: Int[Array, "pairs"], b: Int[Array, "pairs"]
    ) -> Float[Array, "pairs n"]:
        """The plain model's forward pass."""
        return jnp.asarray(plain_model(self).apply({"params": params}, a, b))

    @property
    def axes(self) -> dict[str, Any]:
        return {"irrep": self.group.irrep_names}

    def summarise(self, history: xr.Dataset) -> xr.Dataset:
        return _study.summarise(self, history)

    def analyse(self, trained: Trained) -> xr.Dataset:
        return _study.analyse(self, trained)
