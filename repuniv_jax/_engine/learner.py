"""Training one network, as pure functions. Nothing here knows that there are many."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import jax
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from repuniv_jax._engine.optimizers import make_optimizer
from repuniv_jax._errors import InputError
from repuniv_jax._numerics import full_precision
from repuniv_jax._task import Data, Measure, Measures, Params, Study, Task
from repuniv_jax._training import Training

_PRECISIONS = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "bfloat16"}
_MEASURE_NAME = re.compile(r"(?!(run|step)\b)\w+(\[[\w, ]+\])?")
_INIT_STREAM, _DATA_STREAM, _STEP_STREAM = range(3)


class Start(NamedTuple):
    """All that tells one run of a stack from another."""

    init_seed: UInt32[Array, ""]
    split_seed: UInt32[Array, ""]
    lr: Float[Array, ""]
    weight_decay: Float[Array, ""]


class State(NamedTuple):
    start: Start
    params: Params
    data: Data
    optimizer: optax.OptState


@dataclass(frozen=True)
class Learner:
    """What the runs of a stack share, and the compiler sees as constant."""

    task: Task
    training: Training
    extra_measures: tuple[Measure, ...] = ()

    @full_precision
    def init(self, start: Start) -> State:
        keys = _key(start.init_seed, _INIT_STREAM), _key(start.split_seed, _DATA_STREAM)
        params, data = self.task.init(*keys)
        if not (_is_tree(params) and _is_tree(data)):
            raise InputError(
                "A task's init returns two dicts of arrays, which may nest or be empty."
            )
        return State(start, params, data, self._optimizer(start).init(params))

    def step(self, state: State, step: Int[Array, ""]) -> State:
        key = step_key(state.start.split_seed, step)
        with jax.default_matmul_precision(_PRECISIONS[self.training.precision]):
            gradient = jax.grad(self.task.loss)(state.params, state.data, key, step)
            updates, optimizer = self._optimizer(state.start).update(
                gradient, state.optimizer, state.params, step=step
            )
        return state._replace(
            params=optax.apply_updates(state.params, updates), optimizer=optimizer
        )

    @full_precision
    def measure(self, state: State) -> Measures:
        measured: Measures = {}
        for measure in (self.task.measure, *self.extra_measures):
            found = measure(state.params, state.data)
            if not isinstance(found, dict) or not all(map(_MEASURE_NAME.fullmatch, found)):
                raise InputError(
                    "A measure returns a dict of arrays with plain names, as in "
                    "{'norm': x, 'norms[neuron]': y}. The names run and step are taken."
                )
            if taken := measured.keys() & found.keys():
                raise InputError(f"Two measures are named {min(taken)}. Rename yours.")
            measured |= found
        return measured

    def _optimizer(self, start: Start) -> optax.GradientTransformationExtraArgs:
        embeddings = self.task.embeddings if isinstance(self.task, Study) else ()
        return make_optimizer(self.training, start.lr, start.weight_decay, embeddings)


def step_key(split_seed: UInt32[Array, ""], step: Int[Array, ""]) -> PRNGKeyArray:
    return jax.random.fold_in(_key(split_seed, _STEP_STREAM), step)


def _key(seed: UInt32[Array, ""], stream: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream)


def _is_tree(value: object) -> bool:
    """Whether a sweep folder can hold it."""
    return isinstance(value, dict) and all(
        isinstance(name, str) and (_is_tree(item) or hasattr(item, "shape"))
        for name, item in value.items()
    )
