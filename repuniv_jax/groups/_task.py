"""Group composition as a Task."""

import functools
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from repuniv_jax.groups._analysis import runs
from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY
from repuniv_jax.groups._analysis.pairs import evaluate
from repuniv_jax.groups._model import kernel
from repuniv_jax.groups._model.editing import boosted
from repuniv_jax.groups._model.loss import minibatch, training_loss
from repuniv_jax.groups._model.plain import Elements, Logits, forward
from repuniv_jax.groups._model.weights import initial_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import (
    Cache,
    Data,
    Goal,
    InputError,
    Measures,
    Params,
    Replacements,
    Trained,
    full_precision,
    run_hooked,
)


@dataclass(frozen=True)
class GroupTask(GroupSettings):
    """Learn a group's multiplication table from a share of its entries.

    Its fields are those of `GroupSettings`: `GroupTask(group="A5", model="transformer")`.
    """

    goal = Goal("grokked", "test_acc", GROK_ACCURACY, column="grok_step")
    embeddings = ("W_a", "W_b", "W_ab", "W_E", "W_pos", "W_U")
    kernel_precisions = MappingProxyType({"cpu": "float32", "gpu": "mixed"})

    if TYPE_CHECKING:  # the field holds a `Group`, but takes whatever `make_group` does

        def __init__(self, group: Any = ..., *others: Any, **settings: Any) -> None: ...

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        """The untrained weights, and the run's split of the pairs."""
        n = self.group.order
        ranks = jax.random.permutation(data_key, n * n).reshape(n, n)
        return boosted(self, initial_weights(self, init_key)), self.data_for(ranks < self.n_train)

    def data_for(self, train_mask: Bool[Array, "n n"]) -> Data:
        """A run's data, given which `n_train` pairs it trains on: True at row a, column b."""
        # `jnp.nonzero`, which is slow to compile.
        pairs = jnp.argsort(~jnp.ravel(train_mask), stable=True)[: self.n_train]
        a, b = jax.lax.div(pairs, self.group.order), jax.lax.rem(pairs, self.group.order)
        examples = jnp.stack([a, b, jnp.asarray(self.answers)[a, b]])
        return {"train_mask": train_mask, "train_examples": examples}

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """The mean cross-entropy on the training pairs, or on a minibatch of them."""
        return training_loss(self, params, minibatch(self, data["train_examples"], key))

    @property
    def fits_kernel(self) -> bool:
        """Whether the native kernel can stand in for the gradient of `loss`."""
        return type(self).loss is GroupTask.loss and kernel.covers(self)

    def load_kernel(self) -> str:
        """Build this device's native kernel, unless it is in the user's cache, and name it."""
        return kernel.load(self)

    def kernel_data(self, data: Data) -> Data:
        """Arrange the training pairs as this device's kernel reads them."""
        return kernel.arranged(self, data)

    def kernel_loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """`loss`, with its gradient from the native kernel. It takes `kernel_data`."""
        return kernel.training_loss(self, params, data, key)

    def measure(self, params: Params, data: Data) -> Measures:
        """Loss and accuracy on both sets, each irrep's similarity, and the squared weight norm."""
        squared_norm = jnp.stack([jnp.sum(x**2) for x in jax.tree.leaves(params)]).sum()
        if self.is_recorded:
            squared_norm = jnp.float32(jnp.nan)
        return evaluate(self, params, data) | {"weight_norm_sq": squared_norm}

    @full_precision
    def logits(
        self, params: Params, a: Int[Array, "pairs"], b: Int[Array, "pairs"]
    ) -> Float[Array, "pairs n"]:
        """The plain model's score for each element as the answer."""
        shape = jnp.broadcast_shapes(np.shape(a), np.shape(b))
        return forward(self, params, *self._pairs(a, b)).reshape(*shape, self.group.order)

    @full_precision
    def run_with_cache(
        self, params: Params, a: Any = None, b: Any = None, hooks: Replacements = ()
    ) -> tuple[Logits, Cache]:
        """The logits, and the activations under TransformerLens's names and in its shapes.

        It is pure, so it can be jitted and vmapped. Without `a` and `b` it takes all pairs, with b
        varying fastest. `hooks` are as for `run_with_hooks`.

        Example:
            >>> task = GroupTask(group="S3", model="transformer")
            >>> params, _ = task.init(jax.random.key(0), jax.random.key(1))
            >>> task.run_with_cache(params)[1]["blocks.0.attn.hook_pattern"].shape
            (36, 4, 3, 3)
        """
        return run_hooked(functools.partial(forward, self, params, *self._pairs(a, b)), hooks)

    def run_with_hooks(
        self, params: Params, a: Any = None, b: Any = None, hooks: Replacements = ()
    ) -> Logits:
        """The logits, with some activations replaced.

        `hooks` maps a name from `run_with_cache` to an array to put in that activation's place, or
        to a function from the activation to such an array.
        """
        return self.run_with_cache(params, a, b, hooks)[0]

    def _pairs(self, a: Any, b: Any) -> tuple[Elements, Elements]:
        n = self.group.order
        if a is None and b is None:
            return jnp.divmod(jnp.arange(n * n), n)
        if a is None or b is None:
            raise InputError("Give both a and b, or neither for all pairs.")
        known = [np.asarray(x) for x in (a, b) if not isinstance(x, jax.core.Tracer)]
        if any(np.any((x < -n) | (x >= n)) for x in known):  # JAX would take the nearest
            raise InputError(f"The elements of {self.group} are numbered from 0 to {n - 1}.")
        left, right = jnp.broadcast_arrays(jnp.asarray(a), jnp.asarray(b))
        return left.ravel(), right.ravel()

    @property
    def axes(self) -> dict[str, Any]:
        return {"irrep": self.group.irrep_names}

    def summarise(self, history: xr.Dataset) -> xr.Dataset:
        """Each run's key irreps, and when it learned them."""
        return runs.summarise(self, history)

    def analyse(self, trained: Trained) -> xr.Dataset:
        """The variables of analysis.nc, from the final weights and the snapshots."""
        return runs.analyse(self, trained)
