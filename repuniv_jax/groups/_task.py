"""Group composition as a Task."""

import functools
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from repuniv_jax.groups._analysis import runs
from repuniv_jax.groups._analysis.comparing import (
    Landmarks,
    best_renamings,
    compare_successful,
    landmarks,
)
from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY
from repuniv_jax.groups._analysis.pairs import evaluate
from repuniv_jax.groups._model import kernel
from repuniv_jax.groups._model.data import Mask, check_data, data_for, draw_mask, with_label_noise
from repuniv_jax.groups._model.editing import boosted
from repuniv_jax.groups._model.folded import hooked_logits
from repuniv_jax.groups._model.loss import minibatch, training_loss
from repuniv_jax.groups._model.own import count_neurons, own_layers
from repuniv_jax.groups._model.plain import Elements, Logits, forward
from repuniv_jax.groups._model.view import as_seen
from repuniv_jax.groups._model.weights import initial_weights, permutable
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import (
    Cache,
    Data,
    Goal,
    Hook,
    InputError,
    Measures,
    Params,
    Replacements,
    RunMapper,
    Trained,
    full_precision,
    run_hooked,
)

_FOR_A_MODEL = "Override forward(params, x, hook) instead."
_NOT_TO_OVERRIDE = {
    **dict.fromkeys(("logits", "run_with_cache", "run_with_hooks"), _FOR_A_MODEL),
    "answers": "They are about a group's own table. For another table, write a Task of your own.",
}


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

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, advice in _NOT_TO_OVERRIDE.items():
            if getattr(type(self), name) is not getattr(GroupTask, name):
                raise InputError(
                    f"{type(self).__name__} overrides {name}, which training and the analyses "
                    f"would not follow. {advice}"
                )
        if type(self).forward is not GroupTask.forward:
            object.__setattr__(self, "own_neurons", count_neurons(self))

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        """The untrained weights, and the run's split of the pairs."""
        weights, data = self.init_weights(init_key), self.data_for(draw_mask(self, data_key))
        return weights, with_label_noise(self, data, data_key)

    def init_weights(self, key: PRNGKeyArray) -> Params:
        """The untrained weights. For a model of your own, override this and `forward`."""
        return boosted(self, initial_weights(self, key))

    def forward(self, params: Params, x: Int[Array, "pairs 2"], hook: Hook) -> Logits:
        """The logits for pairs `x`, whose columns are a and b.

        A subclass that overrides it is trained, measured and analysed through it. To have its
        neurons analysed, it calls `hook("neurons", activations)` with a row for each pair.
        """
        if self.own_neurons is not None and type(self).forward is GroupTask.forward:
            raise InputError(
                "These runs had a forward pass of their own, and a folder holds no code. Give "
                "your task, as in load(folder, task) or run_sweep(task=task, out=folder)."
            )
        return hooked_logits(self, params, x[:, 0], x[:, 1], hook)

    def data_for(self, train_mask: Mask) -> Data:
        """A run's data, given which pairs it trains on: True at row a, column b.

        A mask that is made inside `init` must mark exactly `n_train` pairs.
        """
        return data_for(self, train_mask)

    def check_data(self, data: Data) -> None:
        """Refuse data whose examples are not the pairs that its mask marks."""
        check_data(data)

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """The mean loss on the training pairs, or on a minibatch of them."""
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

    def inputs(self, key: PRNGKeyArray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs and their answers. Each run has its own split, so they come from all pairs."""
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        x = random.integers(self.group.order, size=(count, 2))
        return x, self.answers[x[:, 0], x[:, 1]].astype(int)

    @property
    def compared(self) -> tuple[str, ...] | None:
        """The layers that runs are compared by: the neurons, and any attention patterns."""
        if type(self).forward is not GroupTask.forward:
            return own_layers(self)
        if self.model == "transformer":
            return "mlp.hook_post", "attn.hook_pattern"
        if self.n_neurons:
            return ("mlp.hook_post",)
        return None

    @property
    def intervened(self) -> tuple[str, ...] | None:
        """The layers that are overwritten to compare features: those before a nonlinear step."""
        if type(self).forward is not GroupTask.forward or self.is_recorded:
            return None
        if self.model == "transformer":
            return "hook_resid_pre", "hook_resid_mid"
        return ("mlp.hook_pre",)

    def best_symmetry(
        self, params: Params, other: "GroupTask", other_params: Params, x: Int[Array, "pairs 2"]
    ) -> Int[Array, "pairs 2"]:
        """The pairs that are to another network what `x` is to this one, as in `aligned_cka`."""
        ours, theirs = landmarks(self, params), landmarks(other, other_params)
        for_a, for_b, _ = best_renamings(self, ours, other, theirs)
        return jnp.stack([for_a[x[:, 0]], as_seen(self, for_b[as_seen(self, x[:, 1])])], axis=1)

    def _read_for_symmetry(self, params: Params) -> Landmarks:
        """`best_symmetry` also takes this in place of the weights, and is then twice as quick."""
        return landmarks(self, params)

    @property
    def permutable(self) -> dict[str, list[tuple]] | None:
        """The axes that `repuniv_jax.align` permutes together."""
        if not self.has_known_weights:
            return None
        return permutable(self)

    @property
    def axes(self) -> dict[str, Any]:
        return {"irrep": self.group.irrep_names}

    def summarise(self, history: xr.Dataset) -> xr.Dataset:
        """Each run's key irreps, and when it learned them."""
        return runs.summarise(self, history)

    def analyse(self, trained: Trained) -> xr.Dataset:
        """The variables of analysis.nc, from the final weights and the snapshots."""
        return runs.analyse(self, trained)

    def compare(self, params: Params, analysis: xr.Dataset, each_run: RunMapper) -> xr.Dataset:
        """The loss barriers between runs, and how alike their circuits are."""
        return compare_successful(runs.shape_of(self), params, analysis, each_run)
