"""How networks are trained: the gradient, the update, `jax.vmap` over seeds, and the loop.

`step` and `take_steps` are the whole of it, as pure functions. Below them stand four departures
from that plain loop, and then how a run starts and is measured.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from repuniv_jax._config.declared import Training
from repuniv_jax._core.numerics import full_precision, take
from repuniv_jax._core.optional_parts import goal_of, part_of
from repuniv_jax._core.roles import Roles, joined, split, value_and_state
from repuniv_jax._core.splits import with_seen_mask
from repuniv_jax._core.task import Data, Measure, Measures, Params, Task, join_measures
from repuniv_jax._core.trees import check_start, shapes_of_start
from repuniv_jax._core.variants import pick_variant
from repuniv_jax._device.mapping import over_wave
from repuniv_jax._engine import soap
from repuniv_jax._engine.fixed_data import Fixed, Places, replaced
from repuniv_jax._engine.hosts import as_on_one_device
from repuniv_jax._engine.optimizers import make_optimizer, to_be_judged
from repuniv_jax._engine.packing import Packed, Packing
from repuniv_jax._engine.rounding import value_and_gradient

Number = Int[Array, ""]  # of a step, from 0
Seed = UInt32[Array, ""]
Step = Callable[["State", Number], "State"]  # `step`, once it has its learner

_INIT_STREAM, _DATA_STREAM, _STEP_STREAM, _NOISE_STREAM, _FORK_STREAM = range(5)


@functools.partial(jax.jit, static_argnums=0)  # traced once, however often it is looked at
def step(learner: Learner, state: State, number: Number, fixed: Fixed | None = None) -> State:
    """One optimiser step of one run. `fixed` is the data that all runs share, if there is any."""
    key, task = state.start.key_at(number), learner.task_of(state.start)
    task_loss = task.kernel_loss if learner.native else task.loss
    if learner.roles.state:
        task_loss = functools.partial(as_on_one_device, task_loss)

    def loss(params: Params | Packed, step: Number = number) -> tuple[Float[Array, ""], dict]:
        weights, data = learner.whole(params, state.untrained), learner.filled(state.data, fixed)
        return value_and_state(task_loss(weights, data, key, step))

    # The gradient: `jax.value_and_grad`, with products rounded as `precision=` says.
    precision = learner.training.precision
    (value, renewed), gradient = value_and_gradient(loss, state.params, precision, has_aux=True)
    # Else XLA moves the gradient's transposes into the optimiser, and copies all of its state.
    gradient = jax.lax.optimization_barrier(gradient)

    # optax's line searches hand every extra argument of theirs on to this function.
    def value_fn(params: Params, step: Number = number) -> Float[Array, ""]:
        return loss(params, step)[0]

    # The update. XLA never computes an extra argument that the optimiser does not read.
    extra = {"step": number, "value": value, "grad": gradient, "value_fn": value_fn}
    update = full_precision(learner.optimizer(state.start).update)
    updates, optimizer = update(gradient, state.optimizer, state.params, **extra)
    params = optax.apply_updates(state.params, updates)
    untrained = learner.renewed(state.untrained, renewed)
    return state._replace(params=params, optimizer=optimizer, untrained=untrained)


def take_steps(step: Step, wave: State, first: Number, stop: Number) -> State:
    """Take several runs from step `first` up to `stop`. Each array has a leading axis of runs."""
    step_all = jax.vmap(step, in_axes=(0, None))  # over seeds
    return jax.lax.fori_loop(first, stop, lambda number, wave: step_all(wave, number), wave)


def take_steps_alone(step: Step, wave: State, first: Number, stop: Number) -> State:
    """On a CPU a wave has one run, and goes without `vmap`: plain products are faster there."""

    def step_alone(number: Number, wave: State) -> State:
        return jax.tree.map(lambda x: x[None], step(take(wave, 0), number))

    return jax.lax.fori_loop(first, stop, step_alone, wave)


def take_burst(length: int, step: Step, wave: State, first: Number, stop: Number) -> State:
    """On an accelerator the loop has a fixed length, and steps from `stop` on are thrown away.

    The host runs a GPU's loops. Where a loop's length is traced, or a step branches, it must wait
    for the device at every step to learn what comes next. A *burst* it can queue at once.
    """

    # Each run carries the step's number, so that all that follows from it is one kernel.
    def step_if_due(run: tuple[State, Number]) -> tuple[State, Number]:
        state, number = run
        stepped = step(state, number)
        keep = functools.partial(jnp.where, number < stop)
        params = jax.tree.map(keep, stepped.params, state.params)
        optimizer = jax.tree.map(keep, stepped.optimizer, state.optimizer)
        untrained = jax.tree.map(keep, stepped.untrained, state.untrained)
        return state._replace(params=params, optimizer=optimizer, untrained=untrained), number + 1

    width = len(wave.start.lr)
    step_all = over_wave(step_if_due, width)
    numbered = wave, jnp.full(width, first)
    with jax.named_scope("burst"):  # how benchmarks find this loop
        return jax.lax.fori_loop(0, length, lambda _, runs: step_all(runs), numbered)[0]


def take_steps_with_pauses(
    loop: Callable, burst: int | None, learner: Learner, wave: State, first: Number, stop: Number
) -> State:
    """Pause after each burst, and wherever SOAP refreshes its bases, so that no step branches."""
    period = learner.refresh_every
    refresh = over_wave(learner.refresh, len(wave.start.lr))

    def until_pause(progress: tuple[Number, State]) -> tuple[Number, State]:
        at, wave = progress
        end = jnp.minimum(stop, at + burst) if burst else stop
        if not period:
            return end, loop(wave, at, end)
        refresh_at = at + -at % period + 1
        end = jnp.minimum(end, refresh_at)
        wave = loop(wave, at, end)
        return end, jax.lax.cond(end == refresh_at, refresh, lambda wave: wave, wave)

    return jax.lax.while_loop(lambda progress: progress[0] < stop, until_pause, (first, wave))[1]


def take_steps_with_forks(loop: Callable, wave: State, first: Number, stop: Number) -> State:
    """Pause wherever a run forks, to give it its noise. Until then, siblings compute the same."""
    assert wave.start.fork
    fork_at = wave.start.fork.at
    perturb = over_wave(_perturbed_if_due, len(wave.start.lr), (0, None))

    def until_fork(progress: tuple[Number, State]) -> tuple[Number, State]:
        at, wave = progress
        end = jnp.min(fork_at, where=fork_at > at, initial=stop)
        return end, loop(perturb(wave, at), at, end)

    return jax.lax.while_loop(lambda progress: progress[0] < stop, until_fork, (first, wave))[1]


def _perturbed_if_due(state: State, number: Number) -> State:
    fork = state.start.fork
    assert fork
    key = jax.random.fold_in(_key(state.start.init_seed, _FORK_STREAM), fork.number)
    flat, restore = ravel_pytree(state.params)
    noisy = flat + fork.noise * jax.random.normal(key, flat.shape, flat.dtype)
    return state._replace(params=restore(jnp.where(number == fork.at, noisy, flat)))


def choose_loop(learner: Learner, fixed: Fixed, width: int, burst: int | None) -> Callable:
    """`take_steps`, or the departure from it that this device and optimiser need."""
    own_step = functools.partial(step, learner, fixed=fixed or None)
    if burst:
        loop = functools.partial(take_burst, burst, own_step)
    elif width > 1:
        loop = functools.partial(take_steps, own_step)
    else:
        loop = functools.partial(take_steps_alone, own_step)
    if burst or learner.refresh_every:
        loop = functools.partial(take_steps_with_pauses, loop, burst, learner)
    if learner.has_forks:
        loop = functools.partial(take_steps_with_forks, loop)
    return loop


class Fork(NamedTuple):
    at: Number
    number: Seed  # among its siblings
    noise: Float[Array, ""]


class Start(NamedTuple):
    """All that tells one run of a stack from another."""

    init_seed: Seed
    split_seed: Seed
    lr: Float[Array, ""]
    weight_decay: Float[Array, ""]
    variant: Int[Array, ""] | None = None  # an index into the learner's variants, if it has any
    weights: Params | None = None  # in place of the task's own. A state does not keep them
    seen: Bool[Array, "..."] | None = None  # the examples that those weights were trained on
    fork: Fork | None = None

    def key_at(self, number: Number) -> PRNGKeyArray:
        """From its fork on, a run has its own minibatches."""
        key = step_key(self.split_seed, number)
        if self.fork is None:
            return key
        return jnp.where(number < self.fork.at, key, jax.random.fold_in(key, self.fork.number))


class State(NamedTuple):
    """One run. It is packed on the devices, and has the weights' own names everywhere else."""

    start: Start
    params: Params | Packed
    data: Data
    optimizer: optax.OptState
    untrained: dict[str, Array] | None = None  # arrays that have None in their place in `params`


@dataclass(frozen=True)
class Learner:
    """What the runs of a stack share, and the compiler sees as constant."""

    task: Task
    training: Training
    extra_measures: tuple[Measure, ...] = ()
    variants: tuple[Task, ...] = ()  # the runs' tasks, if they differ in traced settings
    native: bool = False  # whether the gradient comes from the task's kernel
    seen_shape: tuple[int, ...] | None = None  # that of its starts' `seen`, if they have any
    fixed: Places = ()  # where a run's data has arrays that all runs share
    has_forks: bool = False
    roles: Roles = Roles()  # noqa: RUF009

    @full_precision
    def init(self, start: Start) -> State:
        # A jitted function would keep a data set among its constants, though nothing uses it.
        begin: Any = inspect.unwrap(fresh_start) if self.fixed else fresh_start
        params, data = begin(self.task, start.init_seed, start.split_seed)
        data = replaced(data, self.fixed, lambda _: jnp.zeros((), bool))
        if start.weights is not None:
            params, start = start.weights, start._replace(weights=None)
        params, untrained = split(params, self.roles.untrained)
        # An optimiser from Python may tell weights apart by name, or take norms of each.
        if isinstance(self.training.optimizer, str):
            params = self.packing.pack(params)
        return State(start, params, data, self.optimizer(start).init(params), untrained)

    @full_precision
    def measure(self, state: State, fixed: Fixed | None = None) -> Measures:
        params, data = self.weights(state), self.whole_data(state, fixed)
        measures = self.task_of(state.start).measure, *self.extra_measures
        return join_measures([measure(params, data) for measure in measures], goal_of(self.task))

    def weights(self, state: State) -> Params:
        """One run's network, as it is measured and saved."""
        return self.whole(to_be_judged(state.params, state.optimizer), state.untrained)

    def whole(self, params: Params | Packed, untrained: dict[str, Array] | None) -> Params:
        return joined(shapes_of_start(self.task)["weights"], self.unpacked(params), untrained)

    def renewed(self, untrained: Any, returned: dict[str, Array]) -> dict[str, Array] | None:
        """The untrained arrays after a step, given those that the loss has returned."""
        if not self.roles.state:
            return untrained
        return untrained | {
            x: jnp.asarray(returned[x], untrained[x].dtype) for x in self.roles.state
        }

    def filled(self, data: Data, fixed: Fixed | None) -> Data:
        if not fixed:
            return data
        return replaced(data, self.fixed, fixed.__getitem__)

    def whole_data(self, state: State, fixed: Fixed | None) -> Data:
        """A run's data as it is measured and saved."""
        return with_seen_mask(self.filled(state.data, fixed), state.start.seen)

    def task_of(self, start: Start) -> Any:
        if start.variant is None:
            return self.task
        return pick_variant(self.variants, start.variant)

    def optimizer(self, start: Start) -> optax.GradientTransformationExtraArgs:
        return make_optimizer(self.training, start.lr, start.weight_decay)

    def ready_to_step(self, state: State) -> State:
        """`step` takes a state whose data is arranged for the kernel, if it uses one."""
        if not self.native:
            return state
        return state._replace(data=part_of(self.task, "kernel_data")(state.data))

    @property
    def refresh_every(self) -> int | None:
        """`refresh` follows step 0, and every step that is a multiple of this."""
        if self.training.optimizer == "soap":
            return soap.REFRESH_EVERY
        return None

    @full_precision
    def refresh(self, state: State) -> State:
        return state._replace(optimizer=soap.refresh(state.optimizer))

    def unpacked(self, tree: PyTree, axis: int = 0) -> PyTree:
        """A state, or part of one, by the weights' names. `axis` is 1 for a stack of runs."""
        return self.packing.unpack_within(tree, axis)

    def packed(self, states: State) -> State:
        """A stack of states as the devices hold it."""
        like = jax.eval_shape(jax.vmap(self.init), states.start)
        return self.packing.pack_like(like, states, axis=1)

    @functools.cached_property
    def packing(self) -> Packing:
        trained, _ = split(shapes_of_start(self.task)["weights"], self.roles.untrained)
        return Packing.of(trained, part_of(self.task, "embeddings"))


@functools.partial(jax.jit, static_argnums=0)  # traced once, however often it is looked at
@full_precision
def fresh_start(task: Task, init_seed: Seed, split_seed: Seed) -> tuple[Params, Data]:
    started = task.init(_key(init_seed, _INIT_STREAM), _key(split_seed, _DATA_STREAM))
    check_start(started)
    return started


def step_key(split_seed: Seed, number: Number) -> PRNGKeyArray:
    return jax.random.fold_in(_key(split_seed, _STEP_STREAM), number)


def noise_key(init_seed: Seed) -> PRNGKeyArray:
    return _key(init_seed, _NOISE_STREAM)


def _key(seed: Seed, stream: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream)
