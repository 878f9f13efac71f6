"""Every two runs of a sweep compared, beside the nulls: the variables of analysis.nc."""

import contextlib
import dataclasses
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity import probing
from repuniv_jax._similarity.matrices import Comparer
from repuniv_jax._similarity.probing import Network, Probe

_MOST_RUNS, _MOST_CELLS = 512, 512**2
_MOST_RUNS_SEARCHED = 64  # where a task has its own search for each pair's best symmetry
_FEW = 10  # of an arm's runs get the nulls, and are followed through training
_FOLLOWED = ("same_function", "same_inputs", "same_parts")


class Saved(NamedTuple):
    """A run whose weights are on disk."""

    name: str
    arm: str
    seeds: tuple[int | None, int | None]
    task: Any
    has_succeeded: bool
    steps: Sequence[int]  # of its snapshots
    weights: Callable[[int], Params]

    def at(self, step: float = np.inf) -> Network:
        """As it last was by that step."""
        return Network(self.task, self.weights(max(x for x in self.steps if x <= step)))


def compare_runs(runs: Sequence[Saved], each_run: RunMapper) -> xr.Dataset:
    """Runs are compared if their tasks have the same inputs and answers. Other pairs are NaN."""
    found: list[xr.Dataset] = []
    with np.errstate(all="ignore"):  # a network that has diverged, or is constant, gives NaN
        for probe, alike in _by_problem(runs):
            most = _MOST_RUNS_SEARCHED if hasattr(alike[0].task, "best_symmetry") else _MOST_RUNS
            if len(alike := _dealt_out(alike, min(most, _MOST_CELLS // len(runs)))) > 1:
                found += _compare_on_one_problem(probe, alike, each_run)
    merged = xr.Dataset()
    for dataset in found:
        merged = merged.combine_first(dataset)
    if not found:
        return merged
    compared = [run.name for run in runs if run.name in merged.indexes["other_run"]]
    return merged.reindex(run=[run.name for run in runs], other_run=compared).astype(np.float32)


def _by_problem(runs: Sequence[Saved]) -> Iterable[tuple[Probe, list[Saved]]]:
    """Tasks that compute alike are also replaced by one, so that it compiles once."""
    examples = {run.task: run for run in runs}
    probes, stand_ins, by_program = {}, {}, dict[tuple[str, str], Any]()
    for task, run in examples.items():
        probe = Probe.of(network := run.at())
        text = probing.program_text(network, probe.x) if len(examples) > 1 else ""
        stand_in = stand_ins[task] = by_program.setdefault((probe.digest, text), task)
        probes[stand_in] = probe.digest, probe
    problems = defaultdict(list)
    for run in runs:
        problems[probes[stand_ins[run.task]][0]].append(run._replace(task=stand_ins[run.task]))
    return [(probes[alike[0].task][1], alike) for alike in problems.values()]


def _dealt_out(runs: Sequence[Saved], most: int) -> list[Saved]:
    """The arms take turns. In each, runs that succeeded and have seeds of their own come first."""
    siblings, turns = Counter[tuple](), Counter[str]()
    rank, turn = {}, {}
    for run in runs:
        family = run.arm, run.name if run.seeds[0] is None else run.seeds
        rank[run.name] = not run.has_succeeded, siblings[family]
        siblings[family] += run.has_succeeded
    for run in sorted(runs, key=lambda run: rank[run.name]):
        turn[run.name] = turns[run.arm]
        turns[run.arm] += 1
    return sorted(runs, key=lambda run: turn[run.name])[:most]


def _compare_on_one_problem(
    probe: Probe, runs: Sequence[Saved], each_run: RunMapper
) -> Iterable[xr.Dataset]:
    arms = defaultdict(list)
    for run in runs:
        arms[run.arm].append(run)
    chosen = [([x for x in own if x.has_succeeded] or own)[:_FEW] for own in arms.values()]
    chosen = [few for few in chosen if len(few) > 1]
    pairs = frozenset((x.name, y.name) for few in chosen for x in few for y in few)
    comparer, quiet = (
        Comparer(probe, each_run, pairs),
        dataclasses.replace(each_run, show=lambda _: None),
    )
    yield (final := comparer({run.name: run.at() for run in runs}))
    for few in chosen:
        each_run.show("comparing untrained networks")
        with contextlib.suppress(InputError):  # a task of which only the outputs are known
            fresh = {x.name: probing.untrained(x.task, zlib.crc32(x.name.encode())) for x in few}
            null = Comparer(probe, quiet)(fresh)
            yield null.rename({name: f"untrained_{name}" for name in null})
        if min(len(run.steps) for run in few) > 1:
            each_run.show("comparing runs through training")
            # Each pair is followed under the symmetry that fits it at the end.
            yield _over_time(Comparer(probe, quiet, symmetries=comparer.symmetries), few, final)


def _over_time(comparer: Comparer, runs: Sequence[Saved], final: xr.Dataset) -> xr.Dataset:
    """Each run's mean similarity to the others, at every snapshot."""
    names, steps, found = [x.name for x in runs], max((x.steps for x in runs), key=max), []
    for step in steps[:-1]:
        found.append(comparer({run.name: run.at(step) for run in runs}, with_reliance=False))
    found.append(final.sel(run=names, other_run=names))
    followed = [name for name in _FOLLOWED if name in found[0]]
    curves = xr.concat([x[followed] for x in found], "compared_at", join="inner")
    curves = curves.where(curves.run != curves.other_run).assign_coords(compared_at=list(steps))
    means = curves.mean([axis for axis in ("other_run", "hook") if axis in curves.dims])
    return means.transpose("run", ...).rename({name: f"progress_{name}" for name in followed})
