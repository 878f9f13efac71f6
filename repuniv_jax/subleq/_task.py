"""Predicting a machine's next state as a Task."""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import xarray as xr
from jaxtyping import Array, Float, Int, PRNGKeyArray

from repuniv_jax._drawing import draw_weights
from repuniv_jax._task import Data, Goal, Measures, Params, Trained
from repuniv_jax._variants import unchecked_replace
from repuniv_jax.subleq import _study
from repuniv_jax.subleq._behaviour import MEASURED_CHUNKS, held_out_states
from repuniv_jax.subleq._construction import construct, native_shape
from repuniv_jax.subleq._geometry import k_off
from repuniv_jax.subleq._loss import training_loss
from repuniv_jax.subleq._machine import Machine, make_machine
from repuniv_jax.subleq._model import Transformer
from repuniv_jax.subleq._network import evaluate
from repuniv_jax.subleq._settings import SubleqSettings


@dataclass(frozen=True)
class SubleqTask(SubleqSettings):
    """Learn one step of a machine from fresh random states.

    Its fields are the settings of the same names: `SubleqTask(norm="layer", n_layers=6)`.
    """

    goal = Goal("99% exact", "step_acc", 0.99)
    embeddings = ("W_E", "W_pos", "W_type", "W_U")

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        one_state = jnp.zeros((1, self.machine.positions), dtype=int)
        return draw_weights(Transformer(self), init_key, one_state), {}

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        return training_loss(self, params, key, step)

    def measure(self, params: Params, data: Data) -> Measures:
        states = held_out_states(self.machine, MEASURED_CHUNKS)
        return evaluate(self, params, states) | {"k_off": k_off(self, params)}

    @property
    def traceable(self) -> dict[str, str]:
        """The settings in which the runs of one stack may differ."""
        if self.instruction == "reverse":  # it scores every position, so its shapes differ
            return {"activation": self.activation}
        return {"activation": self.activation, "instruction": self.instruction}

    def with_traced(self, **settings: Any) -> Self:
        """This task with some of `traceable` changed, without checking the values."""
        instruction = settings.get("instruction", self.instruction)
        machine = unchecked_replace(self.machine, instruction=instruction)
        return unchecked_replace(self, machine=machine, **settings)

    @property
    def axes(self) -> dict[str, Any]:
        return {}

    def summarise(self, history: xr.Dataset) -> xr.Dataset:
        return xr.Dataset({"k_off_init": history.k_off.isel(step=0, drop=True)})

    def analyse(self, trained: Trained) -> xr.Dataset:
        return _study.analyse(self, trained)


def constructed_network(machine: Machine | str = "8bit") -> tuple[SubleqTask, Params]:
    """The hand-built network in its own shape: four blocks of width 32, with 8 heads."""
    task = SubleqTask(**native_shape(make_machine(machine)))
    return task, construct(task)
