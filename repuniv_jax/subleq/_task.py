"""Predicting a machine's next state as a Task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from repuniv_jax.study import (
    Cache,
    Data,
    Goal,
    Hook,
    InputError,
    Measures,
    Params,
    Replacements,
    Trained,
    compute,
    draw_weights,
    unchecked_replace,
)
from repuniv_jax.subleq._analysis import runs
from repuniv_jax.subleq._analysis.pointing import k_off
from repuniv_jax.subleq._analysis.states import held_out_states
from repuniv_jax.subleq._computer import interpreter
from repuniv_jax.subleq._computer.interpreter import States
from repuniv_jax.subleq._computer.machine import Machine, make_machine
from repuniv_jax.subleq._computer.sampling import random_states
from repuniv_jax.subleq._model import kernel
from repuniv_jax.subleq._model.construction import construct, native_shape
from repuniv_jax.subleq._model.loss import training_loss
from repuniv_jax.subleq._model.network import (
    affordable_states,
    evaluate,
    module_for,
    run_hooked_network,
)
from repuniv_jax.subleq._model.transformer import Transformer, permutable
from repuniv_jax.subleq._settings import GOOD_ACCURACY, SubleqSettings


@dataclass(frozen=True)
class SubleqTask(SubleqSettings):
    """Learn one step of a machine from fresh random states.

    Its fields are those of `SubleqSettings`: `SubleqTask(norm="layer", n_layers=6)`.
    """

    goal = Goal(f"reached {GOOD_ACCURACY:.0%}", "step_acc", GOOD_ACCURACY)
    embeddings = ("W_E", "W_pos", "W_type", "W_U")
    compared = ("attn.hook_pattern", "mlp.hook_post")
    intervened = ("hook_resid_mid", "hook_resid_post")

    if TYPE_CHECKING:  # the field holds a `Machine`, but takes whatever `make_machine` does

        def __init__(self, machine: Any = ..., *others: Any, **settings: Any) -> None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("forward", "run_with_cache", "run_with_hooks"):
            if getattr(type(self), name) is not getattr(SubleqTask, name):
                raise InputError(
                    f"{type(self).__name__} overrides {name}, which training and the analyses "
                    "would not follow. For a model of your own, write a Task."
                )

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        """The untrained weights, and no data: states are drawn at every step."""
        one_state = jnp.zeros((1, self.machine.positions), dtype=int)
        return draw_weights(Transformer(self), init_key, one_state), {}

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """The weighted cross-entropy of the next state's tokens, on a fresh batch of states."""
        return training_loss(self, params, key, step)

    @property
    def fits_kernel(self) -> bool:
        """Whether the native kernel can stand in for the gradient of `loss`."""
        return type(self).loss is SubleqTask.loss and kernel.covers(self)

    def load_kernel(self) -> str:
        """Build the native kernel, unless it is in the user's cache, and name it."""
        return kernel.load(self)

    def kernel_loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """`loss`, with its gradient from the native kernel."""
        return kernel.training_loss(self, params, key, step)

    def measure(self, params: Params, data: Data) -> Measures:
        """Loss and accuracy on held-out states, and k_off."""
        states = held_out_states(self.machine, 4 * affordable_states(self.machine))
        return evaluate(self, params, states) | {"k_off": k_off(self, params)}

    def run_with_cache(
        self, params: Params, states: States, hooks: Replacements = ()
    ) -> tuple[Float[Array, "batch positions outputs"], Cache]:
        """The logits, and the activations under TransformerLens's names and in its shapes.

        It is pure, so it can be jitted and vmapped. A state is the pc, then the cells. `hooks` are
        as for `run_with_hooks`.
        """
        return run_hooked_network(self, params, states, hooks)

    def run_with_hooks(
        self, params: Params, states: States, hooks: Replacements = ()
    ) -> Float[Array, "batch positions outputs"]:
        """The logits, with some activations replaced. Class k is the value `machine.lowest + k`.

        `hooks` maps a name from `run_with_cache` to an array to put in that activation's place, or
        to a function from the activation to such an array.
        """
        return run_hooked_network(self, params, states, hooks)[0]

    def inputs(self, key: PRNGKeyArray, count: int) -> tuple[States, States]:
        """Random states, and the class of each value in the states that follow them."""
        plain, instruction = interpreter.split_instruction(self.machine)
        return compute(_states_and_answers, (plain, count), instruction, jax.random.key_data(key))

    def forward(
        self, params: Params, x: States, hook: Hook
    ) -> Float[Array, "batch positions outputs"]:
        """The logits. The hook gets every activation that `run_with_cache` has."""
        return jnp.asarray(module_for(self, params).apply({"params": params}, x, hook=hook))

    def columns(self, x: np.ndarray) -> dict[str, Bool[np.ndarray, "batch positions"]] | None:
        """What one instruction reads, wherever in memory it lies."""
        if self.instruction == "reverse":
            return None
        operands = x[:, :1] + np.arange(1, 4)
        cells = np.take_along_axis(x, operands[:, :2], axis=1) + 1
        places = np.hstack([operands, cells]).T
        names = "a", "b", "c", "mem[a]", "mem[b]"
        positions = np.arange(x.shape[1])
        return {k: np.equal.outer(at, positions) for k, at in zip(names, places, strict=True)}

    def scored(self, x: np.ndarray) -> Bool[np.ndarray, "batch positions"]:
        """The pc and the cell that is written. Every other cell is only copied."""
        if self.instruction == "reverse":
            return np.ones(x.shape, bool)
        written = np.take_along_axis(x, x[:, :1] + 2, axis=1) + 1
        return (np.arange(x.shape[1]) == 0) | (np.arange(x.shape[1]) == written)

    @property
    def permutable(self) -> dict[str, list[tuple]]:
        """The axes that `repuniv_jax.align` permutes together."""
        return permutable(self)

    @property
    def traceable(self) -> dict[str, str]:
        """The settings in which the runs of one stack may differ."""
        if self.instruction == "reverse":  # it scores every position, so its shapes differ
            return {"activation": self.activation}
        return {"activation": self.activation, "instruction": self.instruction}

    @property
    def joinable(self) -> dict[str, Any]:
        """On an accelerator, runs take their steps together if they differ only in these."""
        # Dropout's mask goes by the shapes, and a subclass's loss may read any setting.
        if self.dropout or type(self).loss is not SubleqTask.loss:
            return dict(self.traceable)
        return {
            name: getattr(self, name) for name in ("activation", "instruction", "norm", "n_heads")
        }

    def with_traced(self, **settings: Any) -> Self:
        """This task with some of `joinable` changed, unchecked. A value may be a `OneOf`."""
        instruction = settings.get("instruction", self.instruction)
        machine = unchecked_replace(self.machine, instruction=instruction)
        return unchecked_replace(self, machine=machine, **settings)

    def summarise(self, history: xr.Dataset) -> xr.Dataset:
        """Each run's k_off before training."""
        return xr.Dataset({"k_off_init": history.k_off.isel(step=0, drop=True)})

    def analyse(self, trained: Trained) -> xr.Dataset:
        """The variables of analysis.nc, from the final weights and the snapshots."""
        return runs.analyse(self, trained)


def _states_and_answers(
    asked: tuple[Machine, int], instruction: Array, key_data: Array
) -> tuple[States, States]:
    machine, count = interpreter.join_instruction(asked[0], instruction), asked[1]
    states = random_states(machine, jax.random.wrap_key_data(key_data), count)
    return states, interpreter.step(machine, states) - machine.lowest


def constructed_network(machine: Machine | str = "8bit") -> tuple[SubleqTask, Params]:
    """The hand-built network in its own shape: four blocks of width 32, with 8 heads."""
    task = SubleqTask(**native_shape(make_machine(machine)))
    return task, construct(task)
