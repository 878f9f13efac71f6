"""Stacks: runs that share a learner, and so are vmapped and advance together."""

import bisect
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from repuniv_jax._config.declared import FRESH, Training, is_fresh, pick
from repuniv_jax._config.grid import Run
from repuniv_jax._config.registry import imported, study_of, study_or_none
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._config.values import label
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.numerics import take
from repuniv_jax._core.task import Measures, Params, Task
from repuniv_jax._core.variants import family_of
from repuniv_jax._core.weight_files import flatten, stack_trees, unflatten
from repuniv_jax._device.mapping import compute
from repuniv_jax._engine.step import Learner, Seed, Start, State, fresh_start, noise_key
from repuniv_jax._store.saved_weights import SavedWeights

_EARLY_PER_DECADE = 5
_FIRST_SNAPSHOT = 10


@dataclass
class Stack:
    """Runs that are at one step. Seeds that are added to a sweep later form their own stack."""

    learner: Learner
    runs: list[Run]
    tasks: list[Task]  # each run's own
    step: int = 0
    measured_steps: list[int] = field(default_factory=list)
    snapshot_steps: list[int] = field(default_factory=list)
    measured: list[Measures] = field(default_factory=list)
    state: State | None = None  # on the host, while it is not on the devices

    @property
    def seeds_and_rates(self) -> Start:
        """`starts` without their weights, as a state holds them."""
        seeds = np.array([(run.init_seed, run.split_seed) for run in self.runs], np.uint32)
        rates = np.array([(x.settings["lr"], x.settings["weight_decay"]) for x in self.runs], "f4")
        variants = self.learner.variants
        indices = np.array([variants.index(x) for x in self.tasks], np.int32) if variants else None
        return Start._make([*seeds.T, *rates.T, indices, None])

    @functools.cached_property
    def starts(self) -> Start:
        if all(is_fresh(run.settings) for run in self.runs):
            return self.seeds_and_rates
        weights = stack_trees(list(map(_starting_weights, self.runs, self.tasks)))
        return self.seeds_and_rates._replace(weights=weights)

    @property
    def first_start(self) -> Start:
        return take(self.starts, 0)

    @property
    def shapes(self) -> Any:
        """Those of one run's state on the host."""
        return jax.eval_shape(self.learner.unpacked, packed_shapes(self.learner))

    @property
    def steps(self) -> int:
        return self.learner.training.steps

    @property
    def schedule(self) -> "Schedule":
        return _schedule(self.learner.training)

    @property
    def next_measurement(self) -> int | None:
        planned, last = self.schedule.measurements, (self.measured_steps or [-1])[-1]
        place = bisect.bisect_right(planned, last)
        return planned[place] if place < len(planned) else None

    @property
    def is_finished(self) -> bool:
        return self.next_measurement is None

    @property
    def curves(self) -> Measures:
        """The measures so far, by run and step."""
        return {name: np.stack([x[name] for x in self.measured], 1) for name in self.measured[0]}

    def set_curves(self, curves: Measures, steps: Sequence[int]) -> None:
        self.measured_steps = list(steps)
        self.measured = [{name: x[:, k] for name, x in curves.items()} for k in range(len(steps))]


def make_stacks(config: SweepConfig, runs: Iterable[Run] | None = None) -> list[Stack]:
    """The fewest stacks that hold some of a sweep's runs, or by default all."""
    together, learners = defaultdict(list), {}
    for run in config.runs if runs is None else runs:
        if (alike := (run.arm, run.settings["steps"])) not in learners:
            training = Training(**pick(Training, run.settings))
            learners[alike] = Learner(config.make_task(run), training, config.measures)
        learner = learners[alike]
        together[family_of(learner.task), learner.training].append((run, learner))

    stacks = []
    for members in together.values():
        tasks = [learner.task for _, learner in members]
        distinct = tuple(dict.fromkeys(tasks))
        learner = dataclasses.replace(members[0][1], variants=distinct if distinct[1:] else ())
        stacks.append(Stack(learner, [run for run, _ in members], tasks))
    return stacks


class Schedule(NamedTuple):
    """The steps at which a run is measured, and those at which its weights are kept."""

    measurements: list[int]
    snapshots: list[int]


@functools.lru_cache(maxsize=256)
def _schedule(training: Training) -> Schedule:
    """Measure at 0, at log-spaced steps up to `measure_every`, at its multiples, and at the end."""
    steps, every = training.steps, training.measure_every
    early = np.rint(10 ** np.arange(0, np.log10(every), 1 / _EARLY_PER_DECADE)).astype(int)
    measured = np.unique([*early[early < steps], *range(0, steps, every), steps])
    snapshots = [0, steps]
    if steps > 0:
        wanted = np.geomspace(steps, min(_FIRST_SNAPSHOT, steps), training.snapshots - 1)
        snapshots += [measured[np.abs(measured - step).argmin()] for step in wanted]
    return Schedule(measured.tolist(), np.unique(snapshots).tolist())


@functools.lru_cache(maxsize=256)
def packed_shapes(learner: Learner) -> State:
    """Those of one run's state on the devices."""
    seed, rate, variant = np.uint32(0), np.float32(0), np.int32(0) if learner.variants else None
    return jax.eval_shape(learner.init, Start._make([seed, seed, rate, rate, variant, None]))


def stacked_shapes(one_run: PyTree, runs: int, sharding: Any = None) -> PyTree:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((runs, *x.shape), x.dtype, sharding=sharding), one_run
    )


def _starting_weights(run: Run, task: Task) -> Params:
    init, noise = run.settings["init"], run.settings["init_noise"]
    seeds = np.uint32(run.init_seed), np.uint32(run.split_seed)
    weights = compute(_fresh, task, *seeds)
    if init != FRESH:
        try:
            weights = _shaped_like(weights, _chosen(init, run, task, weights))
        except InputError as error:
            raise InputError(f"init={label(init)}: {error}") from None
    return compute(_perturbed, None, weights, seeds[0], np.float32(noise)) if noise else weights


def _chosen(init: Any, run: Run, task: Task, fresh: Params) -> Params:
    if callable(init):
        return init(jax.device_put(fresh))
    study = study_or_none(study_of(task))
    if not isinstance(init, SavedWeights):
        if not (build := dict(study.named_weights if study else ()).get(init)):
            raise InputError(f"this task has no such weights. For a folder, give ./{init}.")
        return imported(build)(task)
    arrays = init.for_run(run.name, (run.init_seed, run.split_seed))
    # A subclass with its own init may have other weights than its study knows.
    if study and study.starting_weights and type(task).init is imported(study.task).init:
        return imported(study.starting_weights)(task, arrays)
    return unflatten(arrays)


def _shaped_like(fresh: Params, weights: Any) -> Params:
    if not isinstance(weights, dict):
        raise InputError("it must return the weights, as a dict like the one that it is given.")
    given, needed = ({k: x.shape for k, x in flatten(tree).items()} for tree in (weights, fresh))
    if wrong := [name for name in needed | given if given.get(name) != needed.get(name)]:
        listed = [f"{x} is {given.get(x, 'missing')}, not {needed.get(x, 'absent')}" for x in wrong]
        raise InputError(
            f"{shorten('; '.join(listed), 200)}. Give the settings that go with these weights."
        )
    return jax.tree.map(lambda like, x: np.asarray(x, like.dtype), fresh, weights)


def _fresh(task: Task, init_seed: Seed, split_seed: Seed) -> Params:
    return fresh_start(task, init_seed, split_seed)[0]


def _perturbed(_: None, weights: Params, seed: Seed, std: Float[Array, ""]) -> Params:
    flat, restore = ravel_pytree(weights)
    return restore(flat + std * jax.random.normal(noise_key(seed), flat.shape, flat.dtype))
