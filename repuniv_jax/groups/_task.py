"""Group composition as a Task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import xarray as xr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from repuniv_jax.groups._analysis import runs
from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY
from repuniv_jax.groups._analysis.pairs import evaluate
from repuniv_jax.groups._model import kernel
from repuniv_jax.groups._model.loss import training_loss
from repuniv_jax.groups._model.plain import initial_weights, plain_model
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Data, Goal, Measures, Params, Trained, full_precision


@dataclass(frozen=True)
class GroupTask(GroupSettings):
    """Learn a group's multiplication table from a share of its entries.

    Its fields are those of `GroupSettings`: `GroupTask(group="A5", model="transformer")`.
    """

    goal = Goal("grokked", "test_acc", GROK_ACCURACY, column="grok_step")
    embeddings = ("W_a", "W_b", "W_E", "W_pos", "W_U")

    if TYPE_CHECKING:  # the field holds a `Group`, but takes whatever `make_group` does

        def __init__(self, group: Any = ..., *others: Any, **settings: Any) -> None: ...

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        """Start one run.

        Args:
            init_key: The randomness for its weights.
            data_key: The randomness for its data.

        Returns:
            The untrained weights, and the run's split of the pairs.
        """
        n = self.group.order
        ranks = jax.random.permutation(data_key, n * n).reshape(n, n)
        return initial_weights(self, init_key), self.data_for(ranks < self.n_train)

    def data_for(self, train_mask: Bool[Array, "n n"]) -> Data:
        """A run's data, given which `n_train` pairs it trains on.

        Args:
            train_mask: True at row a, column b if the pair is trained on.

        Returns:
            The mask, and the training pairs with their products.
        """
        # `jnp.nonzero`, which is slow to compile.
        pairs = jnp.argsort(~jnp.ravel(train_mask), stable=True)[: self.n_train]
        a, b = jax.lax.div(pairs, self.group.order), jax.lax.rem(pairs, self.group.order)
        examples = jnp.stack([a, b, jnp.asarray(self.group.table)[a, b]])
        return {"train_mask": train_mask, "train_examples": examples}

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """The training loss.

        Args:
            params: One network's weights.
            data: Its data.
            key: Unused.
            step: The step's number, from 0.

        Returns:
            The mean cross-entropy on the training pairs.
        """
        return training_loss(self, params, data["train_examples"])

    @property
    def fits_kernel(self) -> bool:
        """Whether the native kernel can stand in for the gradient of `loss`."""
        has_own_loss = type(self).loss is not GroupTask.loss
        asks_for_xla = self.embedding_grad == "matmul" or self.block_rows != "auto"
        is_float32 = not jax.config.values["jax_enable_x64"]
        return self.model == "mlp" and is_float32 and not (has_own_loss or asks_for_xla)

    def load_kernel(self) -> None:
        """Build the native kernel, unless it is in the user's cache.

        Returns:
            Nothing.
        """
        kernel.load()

    def kernel_loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """`loss`, with its gradient from the native kernel.

        Args:
            params: One network's weights.
            data: Its data.
            key: Unused.
            step: The step's number, from 0.

        Returns:
            The same value as `loss`.
        """
        return kernel.training_loss(self, params, data["train_examples"])

    def measure(self, params: Params, data: Data) -> Measures:
        """What is recorded during training.

        Args:
            params: One network's weights.
            data: Its data.

        Returns:
            Loss and accuracy on both sets, each irrep's similarity, and the squared weight norm.
        """
        squared_norm = jnp.stack([jnp.sum(x**2) for x in jax.tree.leaves(params)]).sum()
        return evaluate(self, params, data["train_mask"]) | {"weight_norm_sq": squared_norm}

    @full_precision
    def logits(
        self, params: Params, a: Int[Array, "pairs"], b: Int[Array, "pairs"]
    ) -> Float[Array, "pairs n"]:
        """The plain model's forward pass.

        Args:
            params: One network's weights.
            a: The left elements.
            b: The right elements.

        Returns:
            A score for each element as the product.
        """
        return jnp.asarray(plain_model(self).apply({"params": params}, a, b))

    @property
    def axes(self) -> dict[str, Any]:
        return {"irrep": self.group.irrep_names}

    def summarise(self, history: xr.Dataset) -> xr.Dataset:
        """What the recorded measures say.

        Args:
            history: The recorded measures, by run and step.

        Returns:
            Each run's key irreps, and when it learned them.
        """
        return runs.summarise(self, history)

    def analyse(self, trained: Trained) -> xr.Dataset:
        """What the final weights and the snapshots say.

        Args:
            trained: The runs of one arm.

        Returns:
            The variables of analysis.nc.
        """
        return runs.analyse(self, trained)
