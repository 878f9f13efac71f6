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
from jaxtyping import Bool, PyTree

from repuniv_jax._config.declared import FRESH, MAX_STEPS, Training, is_fresh, pick
from repuniv_jax._config.grid import Run
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.numerics import take
from repuniv_jax._core.optional_parts import goal_of, has_part
from repuniv_jax._core.roles import roles_of
from repuniv_jax._core.task import Measures, Task
from repuniv_jax._core.trees import shapes_of_start
from repuniv_jax._core.variants import family_of
from repuniv_jax._core.weight_files import stack_trees
from repuniv_jax._engine.fixed_data import Fixed, FixedData, fixed_data
from repuniv_jax._engine.starting_weights import starting_weights
from repuniv_jax._engine.step import Fork, Learner, Start, State, fresh_start
from repuniv_jax._store.older import FROZEN_SINCE

_EARLY_PER_DECADE = 5
_FIRST_SNAPSHOT = 10


@dataclass
class Stack:
    """Runs that are at one step. Seeds that are added to a sweep later form their own stack."""

    learner: Learner
    runs: list[Run]
    tasks: list[Task]  # each run's own
    starts: Start  # with an entry for each run
    step: int = 0
    measured_steps: list[int] = field(default_factory=list)
    snapshot_steps: list[int] = field(default_factory=list)
    measured: list[Measures] = field(default_factory=list)
    state: State | None = None  # on the host, while it is not on the devices
    _goal_steps: Any = np.inf  # by run, the first step at which it met its goal
    _ends: Any = np.inf  # by run, the step at which `stop_after` ended it

    @property
    def fixed(self) -> Fixed:
        return fixed_data_of(self.learner.task).arrays

    @property
    def seen(self) -> Any:
        return self.starts.seen

    @property
    def first_start(self) -> Start:
        return take(self.starts, 0)

    @property
    def shapes(self) -> Any:
        """Those of one run's state on the host."""
        return jax.eval_shape(self.learner.unpacked, packed_shapes(self.learner))

    @property
    def weight_shapes(self) -> Any:
        return shapes_of_start(self.learner.task)["weights"]

    @property
    def steps(self) -> int:
        return self.learner.training.steps

    @property
    def schedule(self) -> "Schedule":
        return _schedule(self.learner.training)

    @property
    def next_measurement(self) -> int | None:
        planned = self.schedule.measurements
        last = (self.measured_steps or [-1])[-1]
        place = bisect.bisect_right(planned, last)
        if place == len(planned) or not self.running.any():
            return None
        return planned[place]

    @property
    def running(self) -> Bool[np.ndarray, "runs"]:
        """The runs that `stop_after` has not ended."""
        return np.broadcast_to(self._ends == np.inf, len(self.runs))

    @property
    def reached(self) -> list[int]:
        """The step to which each run has been trained."""
        return np.minimum(self._ends, [self.step] * len(self.runs)).astype(int).tolist()

    @property
    def is_finished(self) -> bool:
        return self.next_measurement is None

    @property
    def curves(self) -> Measures:
        """The measures so far, by run and step."""
        return {name: np.stack([x[name] for x in self.measured], 1) for name in self.measured[0]}

    def set_curves(self, curves: Measures, steps: Sequence[int]) -> None:
        self.measured_steps, self.measured = [], []
        self._goal_steps = self._ends = np.inf
        for place, step in enumerate(steps):
            self.record(step, {name: x[:, place] for name, x in curves.items()})

    def record(self, step: int, measures: Measures) -> None:
        """Add a measurement, and end the runs that are due. One that has ended keeps its last."""
        wait, goal = self.learner.training.stop_after, goal_of(self.learner.task)
        if not self.running.all():
            last = self.measured[-1]
            measures = {k: np.where(self.running, x.T, last[k].T).T for k, x in measures.items()}
        self.measured_steps.append(step)
        self.measured.append(measures)
        if goal and wait is not None:
            met_now = np.where(goal.is_met(measures[goal.measure]), step, np.inf)
            self._goal_steps = np.minimum(self._goal_steps, met_now)
            # A run that ended at step 0 would have no history, as if it were trained elsewhere.
            due_now = np.where(step >= np.maximum(1, self._goal_steps + wait), step, np.inf)
            self._ends = np.minimum(self._ends, due_now)


def fixed_data_of(task: Any) -> FixedData:
    """A native kernel arranges each run's own data, so with one nothing is shared."""
    if has_part(task, "kernel_loss"):
        return FixedData((), {})
    return fixed_data(fresh_start, task)


def make_stacks(config: SweepConfig, runs: Iterable[Run] | None = None) -> list[Stack]:
    """The fewest stacks that hold some of a sweep's runs, or by default all."""
    if runs is None:
        runs = config.runs
    learners: dict[tuple[str, int], Learner] = {}
    together = defaultdict(list)
    for run in runs:
        alike = run.arm, run.settings["steps"]
        if alike not in learners:
            learners[alike] = _learner_of(config, run)
        learner = learners[alike]
        together[family_of(learner.task), learner.training, learner.roles].append((run, learner))
    return [_stack_of(members) for members in together.values()]


def _learner_of(config: SweepConfig, run: Run) -> Learner:
    training = Training(**pick(Training, run.settings))
    task = config.make_task(run)
    if training.stop_after is not None and not goal_of(task):
        raise InputError("stop_after needs a goal to count from. Give the task a study.Goal.")
    roles = roles_of(task)
    if config.revision < FROZEN_SINCE:
        roles = roles._replace(frozen=())
    return Learner(task, training, config.measures, roles=roles)


def _stack_of(members: Sequence[tuple[Run, Learner]]) -> Stack:
    runs = [run for run, _ in members]
    tasks = [learner.task for _, learner in members]
    variants = tuple(dict.fromkeys(tasks))
    if len(variants) == 1:
        variants = ()
    fixed = fixed_data_of(tasks[0]).places
    starts = _starts(runs, tasks, variants)
    learner = dataclasses.replace(
        members[0][1], variants=variants, fixed=fixed, has_forks=starts.fork is not None
    )
    if starts.seen is not None:
        learner = dataclasses.replace(learner, seen_shape=starts.seen.shape[1:])
    return Stack(learner, runs, tasks, starts)


def _starts(runs: Sequence[Run], tasks: Sequence[Task], variants: Sequence[Task]) -> Start:
    seeds = np.array([(run.init_seed, run.split_seed) for run in runs], np.uint32)
    rates = np.array([(run.settings["lr"], run.settings["weight_decay"]) for run in runs], "f4")
    indices = weights = seen = None
    if variants:
        indices = np.array([variants.index(task) for task in tasks], np.int32)
    if not all(is_fresh(run.settings) for run in runs):
        given = list(map(starting_weights, runs, tasks))
        weights = jax.tree.map(lambda *x: np.stack(x), *(x.weights for x in given))
        if given[0].seen is not None and any(run.settings["init"] != FRESH for run in runs):
            seen = stack_trees([x.seen for x in given])
    return Start._make([*seeds.T, *rates.T, indices, weights, seen, _forks(runs)])


def _forks(runs: Sequence[Run]) -> Fork | None:
    steps = [run.settings["fork_at"] for run in runs]
    if all(step is None for step in steps):
        return None
    at = np.array([MAX_STEPS if step is None else step for step in steps], np.int32)
    noise = np.array([run.settings["fork_noise"] for run in runs], np.float32)
    return Fork._make([at, np.array([run.fork for run in runs], np.uint32), noise])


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
    seed, rate = np.uint32(0), np.float32(0)
    variant = seen = fork = None
    if learner.variants:
        variant = np.int32(0)
    if learner.seen_shape is not None:
        seen = np.zeros(learner.seen_shape, bool)
    if learner.has_forks:
        fork = Fork._make([np.int32(0), seed, rate])
    start = Start._make([seed, seed, rate, rate, variant, None, seen, fork])
    return jax.eval_shape(learner.init, start)


def stacked_shapes(one_run: PyTree, runs: int, sharding: Any = None) -> PyTree:
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((runs, *x.shape), x.dtype, sharding=sharding), one_run
    )
