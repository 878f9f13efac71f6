"""Choosing the runs of a sweep that are compared with each other, and their nulls."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from repuniv_jax._config.analyses import HISTORY
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.optional_parts import has_part
from repuniv_jax._core.task import Params, is_built_in
from repuniv_jax._device.cores import in_threads, one_thread_for_blas
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._pipeline.saved_runs import SavedRun, are_independent, stacked
from repuniv_jax._similarity import tasks
from repuniv_jax._similarity.comparing import Comparison, compare, untrained_null
from repuniv_jax._similarity.networks import Networks
from repuniv_jax._similarity.probing import MOST_INPUTS, Probe

_INPUTS = MOST_INPUTS
_MOST_RUNS = 512
_MOST_CELLS = 512**2
_MOST_RUNS_SEARCHED = 64  # where a task has its own search for each pair's best symmetry
FEW = 10  # of an arm's runs get the nulls, and are followed through training
_CALLS_FOR_A_RUN = 10  # of each of a comparison's programs, roughly
_FOLLOWED = ("same_function", "same_inputs", "same_parts")


def compare_sweep(
    runs: Sequence[SavedRun],
    succeeded: Collection[str],
    each_run: RunMapper,
    left_out: Collection[str] = (),
) -> xr.Dataset:
    """Runs are compared if their tasks have the same inputs and answers. Other pairs are NaN."""

    def compared_on(problem: _Problem) -> list[xr.Dataset]:
        most = most_compared(problem.runs[0].task, len(runs))
        problem.runs = _dealt_out(problem.runs, succeeded)[:most]
        if len(problem.runs) < 2:
            return []
        own = dataclasses.replace(each_run, calls=_CALLS_FOR_A_RUN * len(problem.runs))
        return list(_compare_on(problem, succeeded, own, left_out))

    problems, merged = _problems(runs), xr.Dataset()
    with one_thread_for_blas():
        by_problem = in_threads(compared_on, problems, threads_for(runs[0].task, each_run))
    for found in itertools.chain(*by_problem):
        merged = merged.combine_first(found)
    if not merged:
        return merged
    names = [run.name for run in runs]
    compared = [name for name in names if name in merged.indexes["other_run"]]
    # Joining sorts the names of the columns, as text.
    columns = list(dict.fromkeys(name for problem in problems for name in problem.probe.columns))
    return merged.reindex(run=names, other_run=compared, column=columns).astype(np.float32)


def most_compared(task: Any, runs_in_all: int) -> int:
    most = min(_MOST_RUNS, _MOST_CELLS // runs_in_all)
    if has_part(task, "best_symmetry"):
        return min(most, _MOST_RUNS_SEARCHED)
    return most


def threads_for(task: Any, each_run: RunMapper) -> int:
    """How many arms may be analysed at once. A user's code need not be safe in threads."""
    if is_built_in(task):
        return each_run.threads
    return 1


@dataclasses.dataclass
class _Problem:
    """Runs whose tasks give one probe."""

    probe: Probe
    more: dict[str, Probe]
    runs: list[SavedRun]
    stand_ins: dict[Any, Any]  # one task serves all that compute alike, so that it compiles once

    def networks(
        self, runs: Sequence[SavedRun], weights: Callable[[SavedRun], Params]
    ) -> list[Networks]:
        by_task = defaultdict(list)
        for run in runs:
            by_task[self.stand_ins[run.task]].append(run)
        return [
            Networks(tasks.model_of(task), stacked(map(weights, own)), [x.name for x in own])
            for task, own in by_task.items()
        ]


def _problems(runs: Sequence[SavedRun]) -> list[_Problem]:
    examples = {run.task: run for run in runs}
    by_digest: dict[str, _Problem] = {}
    by_program: dict[tuple[str, str], Any] = {}
    of_task = {}
    for task, run in examples.items():
        params = run.weights()
        probe = tasks.probe_of(task, params, _INPUTS)
        more = tasks.more_probes_of(task, params, _INPUTS)
        digest = repr([probe.digest, *((name, own.digest) for name, own in more.items())])
        problem = by_digest.setdefault(digest, _Problem(probe, more, [], {}))
        of_task[task] = problem
        model = tasks.model_of(task)
        problem.probe = problem.probe.affordable(model, params)
        problem.more = {name: own.affordable(model, params) for name, own in problem.more.items()}
        program = ""
        if len(examples) > 1:
            program = tasks.program_text(task, params, probe.x)
        problem.stand_ins[task] = by_program.setdefault((digest, program), task)
    for run in runs:
        of_task[run.task].runs.append(run)
    return list(by_digest.values())


def _dealt_out(runs: Sequence[SavedRun], succeeded: Collection[str]) -> list[SavedRun]:
    """The arms take turns. In each, independent runs that succeeded come first."""
    turn: dict[str, int] = {}
    for own in _arms(runs):
        good = [run for run in own if run.name in succeeded]
        is_first = dict(zip([run.name for run in good], are_independent(good), strict=True))
        ranked = sorted(own, key=lambda run: (run.name not in is_first, not is_first.get(run.name)))
        turn |= {run.name: place for place, run in enumerate(ranked)}
    return sorted(runs, key=lambda run: turn[run.name])


def _arms(runs: Sequence[SavedRun]) -> list[list[SavedRun]]:
    arms = defaultdict(list)
    for run in runs:
        arms[run.record.arm].append(run)
    return list(arms.values())


def _compare_on(
    problem: _Problem, succeeded: Collection[str], each_run: RunMapper, left_out: Collection[str]
) -> Iterator[xr.Dataset]:
    chosen = _few_of_each_arm(problem.runs, succeeded)
    pairs = {(x.name, y.name) for few in chosen for x, y in itertools.permutations(few, 2)}
    task = problem.runs[0].task
    symmetry = tasks.symmetry_of(task, remember=pairs)
    how = Comparison(problem.probe, each_run, problem.more, symmetry, pairs, left_out=left_out)
    final = compare(problem.networks(problem.runs, SavedRun.weights), how)
    yield final
    plainly = dataclasses.replace(how, each_run=each_run.quiet, rotated=())
    for few in chosen:
        each_run.show("comparing untrained networks")
        with contextlib.suppress(InputError):  # a task of which only the outputs are known
            untrained = problem.networks(few, SavedRun.untrained)
            anew = dataclasses.replace(plainly, symmetry=tasks.symmetry_of(task))
            yield untrained_null(untrained, anew)
        if HISTORY not in left_out and min(len(run.snapshots) for run in few) > 1:
            each_run.show("comparing runs through training")
            yield _over_time(problem, few, final, dataclasses.replace(plainly, in_depth=False))


def _few_of_each_arm(runs: Sequence[SavedRun], succeeded: Collection[str]) -> list[list[SavedRun]]:
    chosen = []
    for own in _arms(runs):
        few = ([run for run in own if run.name in succeeded] or own)[:FEW]
        if len(few) > 1:
            chosen.append(few)
    return chosen


def _over_time(
    problem: _Problem, runs: Sequence[SavedRun], final: xr.Dataset, how: Comparison
) -> xr.Dataset:
    """Each run's mean similarity to the others at every snapshot, under the final symmetries."""
    names = [run.name for run in runs]
    steps = list(max((run.snapshots for run in runs), key=max))

    def at(step: int) -> xr.Dataset:
        return compare(problem.networks(runs, lambda run: run.weights(step)), how)

    found = [*map(at, steps[:-1]), final.sel(run=names, other_run=names)]
    followed = [name for name in _FOLLOWED if name in found[0]]
    curves = xr.concat([x[followed] for x in found], "compared_at", join="inner")
    curves = curves.where(curves.run != curves.other_run).assign_coords(compared_at=steps)
    means = curves.mean([axis for axis in ("other_run", "hook") if axis in curves.dims])
    return means.transpose("run", ...).rename({name: f"progress_{name}" for name in followed})
