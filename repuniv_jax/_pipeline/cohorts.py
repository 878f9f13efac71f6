"""Runs that advance together, with all that a checkpoint must hold of them."""

import bisect
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np
import xarray as xr

from repuniv_jax._config.beginnings import is_fresh
from repuniv_jax._config.declared import pick
from repuniv_jax._config.sweep_config import Run, SweepConfig
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.labelled import labelled
from repuniv_jax._core.numerics import take
from repuniv_jax._core.task import Measures, Task, axes_of
from repuniv_jax._core.training_settings import Training
from repuniv_jax._core.variants import family_of
from repuniv_jax._engine.learner import Learner, Start, State
from repuniv_jax._engine.planner import Stack, make_starts, state_shapes
from repuniv_jax._pipeline.schedule import Schedule, schedule_of
from repuniv_jax._pipeline.starting_weights import starting_weights
from repuniv_jax._store.checkpoints import EMPTY, Checkpoint


@dataclass
class Cohort:
    """Runs with one learner, at one step. Seeds added to a sweep later form their own cohort."""

    learner: Learner
    runs: list[Run]
    tasks: list[Task]  # each run's own
    step: int = 0
    measured_steps: list[int] = field(default_factory=list)
    snapshot_steps: list[int] = field(default_factory=list)
    measured: list[Measures] = field(default_factory=list)
    state: State | None = None  # on the host, while it is not on the devices

    @functools.cached_property
    def stack(self) -> Stack:
        weights = starting_weights(self.runs, self.tasks) if self.learner.is_given_weights else None
        return Stack(self.learner, self.starts._replace(weights=weights))

    @property
    def starts(self) -> Start:
        starts = [
            (run.init_seed, run.split_seed, run.settings["lr"], run.settings["weight_decay"])
            for run in self.runs
        ]
        variants = self.learner.variants
        indices = [variants.index(task) for task in self.tasks] if variants else None
        return make_starts(starts, indices)

    @property
    def schedule(self) -> Schedule:
        return schedule_of(self.learner.training)

    @property
    def next_measurement(self) -> int | None:
        """None once the runs are finished."""
        planned, last = self.schedule.measurements, (self.measured_steps or [-1])[-1]
        place = bisect.bisect_right(planned, last)
        return planned[place] if place < len(planned) else None

    @property
    def curves(self) -> Measures:
        return {name: np.stack([x[name] for x in self.measured], 1) for name in self.measured[0]}

    def history(self) -> xr.Dataset:
        task = self.learner.task
        axes = {"run": [run.name for run in self.runs], "step": self.measured_steps}
        return labelled(self.curves, ["run", "step"], axes | axes_of(task))


def make_cohorts(config: SweepConfig, checkpoint: Checkpoint = EMPTY) -> list[Cohort]:
    """The checkpoint's cohorts as they were, then new ones for the runs that it lacks."""
    alike = {(run.arm, run.settings["steps"]): run for run in config.runs}
    learners = {
        key: Learner(
            config.make_task(run), Training(**pick(Training, run.settings)), config.measures
        )
        for key, run in alike.items()
    }

    def learner_of(run: Run) -> Learner:
        return learners[run.arm, run.settings["steps"]]

    def cohort_of(runs: list[Run]) -> Cohort:
        tasks = [learner_of(run).task for run in runs]
        distinct = tuple(dict.fromkeys(tasks))
        variants = distinct if len(distinct) > 1 else ()
        is_given = not all(is_fresh(run.settings) for run in runs)
        learner = learner_of(runs[0])
        return Cohort(
            dataclasses.replace(learner, variants=variants, is_given_weights=is_given), runs, tasks
        )

    def stackable(runs: Iterable[Run]) -> list[Cohort]:
        together = defaultdict(list)
        for run in runs:
            together[family_of(learner_of(run).task), learner_of(run).training].append(run)
        return [cohort_of(runs) for runs in together.values()]

    waiting, cohorts = {run.name: run for run in config.runs}, []
    for index, notes in enumerate(checkpoint.notes):
        if unknown := [name for name in notes["runs"] if name not in waiting]:
            raise InputError(
                f"The folder has a run {unknown[0]}, which this sweep names otherwise. Repeat the "
                "command that wrote it, or choose another out."
            )
        saved = _restored(cohort_of([waiting.pop(x) for x in notes["runs"]]), index, checkpoint)
        parts = stackable(saved.runs)  # several, once some runs are to go further than others
        cohorts += [_with_progress_of(saved, part) for part in parts] if parts[1:] else [saved]
    return cohorts + stackable(waiting.values())


def _with_progress_of(whole: Cohort, part: Cohort) -> Cohort:
    row_of = {run.name: row for row, run in enumerate(whole.runs)}
    rows = np.array([row_of[run.name] for run in part.runs])
    state, measured = take((whole.state, whole.measured), rows)
    return dataclasses.replace(
        part,
        step=whole.step,
        measured_steps=list(whole.measured_steps),
        snapshot_steps=list(whole.snapshot_steps),
        measured=measured,
        state=state._replace(start=part.starts),  # its variants are numbered anew
    )


def to_checkpoint(cohorts: Sequence[Cohort], states: Sequence[State | None]) -> Checkpoint:
    notes, arrays = [], dict[str, np.ndarray]()
    for index, (cohort, state) in enumerate(zip(cohorts, states, strict=True)):
        curves = cohort.curves
        notes.append(
            {
                "runs": [run.name for run in cohort.runs],
                "step": cohort.step,
                "measured_steps": cohort.measured_steps,
                "snapshot_steps": cohort.snapshot_steps,
                "measures": list(curves),
            }
        )
        for kind, leaves in (("state", jax.tree.leaves(state)), ("curve", curves.values())):
            arrays |= {f"{index}_{kind}_{place}": leaf for place, leaf in enumerate(leaves)}
    return Checkpoint(notes, arrays)


def _restored(cohort: Cohort, index: int, checkpoint: Checkpoint) -> Cohort:
    notes, arrays = checkpoint.notes[index], checkpoint.arrays
    expected, structure = jax.tree.flatten(state_shapes(cohort.learner, len(cohort.runs)))
    count = sum(name.startswith(f"{index}_state_") for name in arrays)
    leaves = [arrays[f"{index}_state_{place}"] for place in range(count)]
    if [(x.shape, x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in expected]:
        raise InputError(
            "The checkpoint's arrays do not fit this task and optimiser. Use the ones that wrote "
            "it, or choose another out."
        )
    curves = {name: arrays[f"{index}_curve_{k}"] for k, name in enumerate(notes["measures"])}
    steps = notes["measured_steps"]
    measured = [{name: curve[:, k] for name, curve in curves.items()} for k in range(len(steps))]
    state = jax.tree.unflatten(structure, leaves)
    return dataclasses.replace(
        cohort,
        step=notes["step"],
        measured_steps=steps,
        snapshot_steps=notes.get("snapshot_steps", []),
        measured=measured,
        state=state,
    )
