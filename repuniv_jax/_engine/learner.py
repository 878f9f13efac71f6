"""Training one network, as pure functions. Nothing here knows that there are many."""

import functools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, UInt32

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.numerics import full_precision
from repuniv_jax._core.task import (
    Data,
    HasKernel,
    Measure,
    Measures,
    Params,
    Task,
    embeddings_of,
    goal_of,
    kernel_data_of,
)
from repuniv_jax._core.training_settings import Training
from repuniv_jax._core.variants import pick_variant
from repuniv_jax._engine import soap
from repuniv_jax._engine.optimizers import make_optimizer
from repuniv_jax._engine.packing import Packed, Packing
from repuniv_jax._engine.rounding import value_and_gradient

_MEASURE_NAME = re.compile(r"(?!(run|step)\b)\w+(\[[\w, ]+\])?")
_INIT_STREAM, _DATA_STREAM, _STEP_STREAM, _NOISE_STREAM = range(4)


class Start(NamedTuple):
    """All that tells one run of a stack from another."""

    init_seed: UInt32[Array, ""]
    split_seed: UInt32[Array, ""]
    lr: Float[Array, ""]
    weight_decay: Float[Array, ""]
    variant: Int[Array, ""] | None = None  # an index into the learner's variants, if it has any
    weights: Params | None = None  # in place of the task's own. A state does not keep them


class State(NamedTuple):
    """One run. It is packed on the devices, and has the weights' own names everywhere else."""

    start: Start
    params: Params | Packed
    data: Data
    optimizer: optax.OptState


@dataclass(frozen=True)
class Learner:
    """What the runs of a stack share, and the compiler sees as constant.

    Where the runs' tasks differ in traced settings, `variants` has them all, `task` first.
    """

    task: Task
    training: Training
    extra_measures: tuple[Measure, ...] = ()
    variants: tuple[Task, ...] = ()
    native: bool = False  # whether the gradient comes from the task's kernel
    is_given_weights: bool = False  # whether its starts bring them

    @full_precision
    def init(self, start: Start) -> State:
        params, data = fresh_start(self.task, start.init_seed, start.split_seed)
        if start.weights is not None:
            params, start = start.weights, start._replace(weights=None)
        # An optimiser from Python may tell weights apart by name, or take norms of each.
        if isinstance(self.training.optimizer, str):
            params = self._packing.pack(params)
        return State(start, params, data, self._optimizer(start).init(params))

    def ready_to_step(self, state: State) -> State:
        """`step` takes a state whose data is arranged for the kernel, if it uses one."""
        return state._replace(data=kernel_data_of(self.task, state.data)) if self.native else state

    @functools.partial(jax.jit, static_argnums=0)  # traced once, for the planner and the program
    @full_precision
    def step(self, state: State, step: Int[Array, ""]) -> State:
        key, task = step_key(state.start.split_seed, step), self._task_of(state.start)
        own_loss = task.kernel_loss if self.native and isinstance(task, HasKernel) else task.loss

        # optax's line searches hand every extra argument of theirs on to this function.
        def loss(params: Params | Packed, step: Int[Array, ""] = step) -> Float[Array, ""]:
            return own_loss(self.unpacked(params), state.data, key, step)

        value, gradient = value_and_gradient(loss, state.params, self.training.precision)
        # Else XLA moves the gradient's transposes into the optimiser, and copies all of its state.
        gradient = jax.lax.optimization_barrier(gradient)
        # These are optax's names. XLA never computes a value that the optimiser does not read.
        offered = {"step": step, "value": value, "grad": gradient, "value_fn": loss}
        updates, optimizer = self._optimizer(state.start).update(
            gradient, state.optimizer, state.params, **offered
        )
        return state._replace(
            params=optax.apply_updates(state.params, updates), optimizer=optimizer
        )

    @property
    def refresh_every(self) -> int | None:
        """`refresh` follows step 0, and every step that is a multiple of this."""
        return soap.REFRESH_EVERY if self.training.optimizer == "soap" else None

    @full_precision
    def refresh(self, state: State) -> State:
        """The optimiser's occasional work. It is apart from `step`, which must never branch."""
        return state._replace(optimizer=soap.refresh(state.optimizer))

    @full_precision
    def measure(self, state: State) -> Measures:
        measured: Measures = {}
        params = self.unpacked(state.params)
        for measure in (self._task_of(state.start).measure, *self.extra_measures):
            found = measure(params, state.data)
            if not isinstance(found, dict) or not all(map(_MEASURE_NAME.fullmatch, found)):
                raise InputError(
                    "A measure returns a dict of arrays with plain names, as in "
                    "{'norm': x, 'norms[neuron]': y}. The names run and step are taken."
                )
            if taken := measured.keys() & found.keys():
                raise InputError(f"Two measures are named {min(taken)}. Rename yours.")
            measured |= found
        if (goal := goal_of(self.task)) and np.shape(measured.get(goal.measure, [])) != ():
            raise InputError(f"The goal needs a scalar measure named {goal.measure}. Record one.")
        return measured

    def unpacked(self, tree: PyTree, axis: int = 0) -> PyTree:
        """A state, or part of one, by the weights' names. `axis` is 1 for a stack of runs."""
        return self._packing.unpack_within(tree, axis)

    def packed(self, states: State) -> State:
        """A stack of states as the devices hold it."""
        like = jax.eval_shape(jax.vmap(self.init), states.start)
        return self._packing.pack_like(like, states, axis=1)

    @functools.cached_property
    def _packing(self) -> Packing:
        seed = jax.ShapeDtypeStruct((), "uint32")
        params, _ = jax.eval_shape(functools.partial(fresh_start, self.task), seed, seed)
        return Packing.of(params, embeddings_of(self.task))

    def _task_of(self, start: Start) -> Task:
        return self.task if start.variant is None else pick_variant(self.variants, start.variant)

    def _optimizer(self, start: Start) -> optax.GradientTransformationExtraArgs:
        return make_optimizer(self.training, start.lr, start.weight_decay)


def forget_traces() -> None:
    jitted: Any
    for jitted in (Learner.step, fresh_start):
        jitted.clear_cache()


def noise_key(init_seed: UInt32[Array, ""]) -> PRNGKeyArray:
    return _key(init_seed, _NOISE_STREAM)


def step_key(split_seed: UInt32[Array, ""], step: Int[Array, ""]) -> PRNGKeyArray:
    return jax.random.fold_in(_key(split_seed, _STEP_STREAM), step)


@functools.partial(jax.jit, static_argnums=0)  # traced once, for its shapes and for the program
@full_precision
def fresh_start(
    task: Task, init_seed: UInt32[Array, ""], split_seed: UInt32[Array, ""]
) -> tuple[Params, Data]:
    params, data = task.init(_key(init_seed, _INIT_STREAM), _key(split_seed, _DATA_STREAM))
    if not (_is_tree(params) and _is_tree(data)):
        raise InputError("A task's init returns two dicts of arrays, which may nest or be empty.")
    return params, data


def _key(seed: UInt32[Array, ""], stream: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream)


def _is_tree(value: object) -> bool:
    """Whether a sweep folder can hold it."""
    return isinstance(value, dict) and all(
        isinstance(name, str) and (_is_tree(item) or hasattr(item, "shape"))
        for name, item in value.items()
    )
