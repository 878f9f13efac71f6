"""Every analysis of the SUBLEQ study, applied to a stack of runs."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence

import jax
import numpy as np
import xarray as xr

from repuniv_jax.study import Measures, RunMapper, Trained, labelled
from repuniv_jax.subleq._analysis import geometry, pointing, roles
from repuniv_jax.subleq._analysis.behaviour import PATHS, behaviour
from repuniv_jax.subleq._analysis.locating import SITES, locate
from repuniv_jax.subleq._analysis.mistakes import STATE_KINDS
from repuniv_jax.subleq._analysis.patching import ANSWERS
from repuniv_jax.subleq._analysis.paths import FRACTIONS
from repuniv_jax.subleq._analysis.quantities import QUANTITIES
from repuniv_jax.subleq._analysis.suite import PASSED, has_suite, suite
from repuniv_jax.subleq._computer.interpreter import split_instruction
from repuniv_jax.subleq._model.construction import construct, native_shape
from repuniv_jax.subleq._settings import SubleqSettings

_SHARED_BY_ALL_NETWORKS = ("k_off", "k_off_inputs", "s_off", "score_rank", "quadratic_fit")
_FOLLOWED = ("k_off", "s_off", "quadratic_fit", "pointer_attention")


def analyse(task: SubleqSettings, trained: Trained) -> xr.Dataset:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # diverged runs' NaNs
        return _analyse(task, trained)


def _analyse(task: SubleqSettings, trained: Trained) -> xr.Dataset:
    # What a network computes does not depend on the instruction set that it was taught.
    plain, _ = split_instruction(task.machine)
    shape = dataclasses.replace(task, machine=plain, instruction=plain.instruction)
    found = behaviour(task, shape, trained)
    final = pointing.probed("attention", shape, trained.params, trained.each_run)
    needs = found["pointer_need[layer,head,pointer]"]

    def at_step(step: int) -> Measures:
        what, stack = f"attention at step {step}", trained.snapshot(step)
        return pointing.of_pointers(pointing.probed(what, shape, stack, trained.each_run), needs)

    snapshots = sorted({0, *trained.snapshot_steps})
    by_snapshot = [*map(at_step, snapshots[:-1]), pointing.of_pointers(final, needs)]
    initial, own = by_snapshot[0], by_snapshot[-1]
    constructed = _constructed_pointing(SubleqSettings(**native_shape(task.machine)))

    def by_network(key: str) -> np.ndarray:
        return np.stack(np.broadcast_arrays(own[key], initial[key], constructed[key]), axis=1)

    found |= own | pointing.of_every_head(final)
    found |= {"k_off_init": initial["k_off"], "s_off_init": initial["s_off"]}
    found |= {f"{name}_of[network]": by_network(name) for name in _SHARED_BY_ALL_NETWORKS}
    for key in ("overlap[pointer,position,other_position]", "offset_score[pointer,offset]"):
        del found[key]
        found[key.replace("[", "[network,")] = by_network(key)
    for name in _FOLLOWED:
        found[f"progress_{name}[snapshot]"] = np.stack([x[name] for x in by_snapshot], axis=1)
    if task.instruction != "reverse":
        found |= locate(task, shape, trained)
    return _label(task, dict(sorted(found.items())), snapshots)


def _label(task: SubleqSettings, measures: Measures, snapshots: Sequence[int]) -> xr.Dataset:
    machine, runs = task.machine, len(measures["k_off"])
    measures["head_source[layer,head,role]"] = np.array(roles.source_names(machine), object)[
        measures["head_source[layer,head,role]"]
    ]
    measures["welch_bound"] = np.full(runs, geometry.welch_bound(machine.positions, task.d_head))
    measures["k_off_random"] = np.full(runs, geometry.random_key_level(task.d_head))
    axes = {
        "network": ("trained", "untrained", "constructed"),
        "role": roles.role_names(machine),
        "offset": range(-machine.cells, machine.positions),
        "path": PATHS,
        "fraction": FRACTIONS,
        "snapshot": snapshots,
        "state_kind": STATE_KINDS,
        "quantity": QUANTITIES,
        "site": SITES,
        "answer": ANSWERS,
    }
    dataset = labelled(measures, ["run"], axes)
    if has_suite(machine):
        kinds = xr.DataArray(suite().kinds, dims="program", name="kind")
        passed, listed = dataset.first_wrong_step == PASSED, list(dict.fromkeys(suite().kinds))
        dataset["programs_passed"] = passed.sum("program")
        dataset["kind_passed"] = passed.groupby(kinds).sum().sel(kind=listed)
        dataset["kind_total"] = xr.ones_like(passed).groupby(kinds).sum().sel(kind=listed)
    return dataset


@functools.lru_cache(maxsize=4)
def _constructed_pointing(native: SubleqSettings) -> Measures:
    """Each of its pointers is read by one head alone, so attention finds them."""
    stack = jax.tree.map(lambda x: x[None], construct(native))
    return pointing.of_pointers(pointing.probed("", native, stack, RunMapper()), np.zeros(1))
