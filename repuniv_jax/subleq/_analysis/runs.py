"""Every analysis of the SUBLEQ study, applied to a stack of runs."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float

from repuniv_jax.study import Measures, Params, RunMapper, Trained, labelled
from repuniv_jax.study._shared import are_same_weights
from repuniv_jax.subleq._analysis import pointing
from repuniv_jax.subleq._analysis.behaviour import FRACTIONS, PATHS, behaviour
from repuniv_jax.subleq._analysis.locating import ANSWERS, SITES, locate
from repuniv_jax.subleq._analysis.states import QUANTITIES, STATE_KINDS, role_names, source_names
from repuniv_jax.subleq._analysis.suite import PASSED, has_suite, suite
from repuniv_jax.subleq._computer.interpreter import split_instruction
from repuniv_jax.subleq._model.construction import construct, native_shape
from repuniv_jax.subleq._settings import SubleqSettings

_SHARED_BY_ALL_NETWORKS = ("k_off", "k_off_inputs", "s_off", "score_rank", "quadratic_fit")
_DRAWN_FOR_ALL_NETWORKS = (
    "overlap[pointer,position,other_position]",
    "offset_score[pointer,offset]",
)
_FOLLOWED = ("k_off", "s_off", "quadratic_fit", "pointer_attention")


def analyse(task: SubleqSettings, trained: Trained) -> xr.Dataset:
    with np.errstate(all="ignore"):  # diverged runs' NaNs
        return _analyse(task, trained)


def _analyse(task: SubleqSettings, trained: Trained) -> xr.Dataset:
    # What a network computes does not depend on the instruction set that it was taught.
    plain, _ = split_instruction(task.machine)
    shape = dataclasses.replace(task, machine=plain, instruction=plain.instruction)
    snapshots = sorted({0, *trained.snapshot_steps})
    found = behaviour(task, shape, trained)
    found |= _attention(shape, trained, snapshots, found["pointer_need[layer,head,pointer]"])
    if task.instruction != "reverse":
        found |= locate(task, shape, trained)
    return _label(task, dict(sorted(found.items())), snapshots)


def _attention(
    shape: SubleqSettings,
    trained: Trained,
    snapshots: Sequence[int],
    needs: Float[np.ndarray, "run layer head pointer"],
) -> Measures:
    """The pointing heads through training, and beside the untrained and the hand-built network."""

    each_run = trained.each_run.repeated(len(snapshots))

    def pointers_of(what: str, stack: Params) -> Measures:
        return pointing.of_pointers(pointing.probed(what, shape, stack, each_run), needs)

    final = pointing.probed("attention", shape, trained.params, each_run)
    own = pointing.of_pointers(final, needs)
    by_snapshot = [
        pointers_of(f"attention at step {step}", trained.snapshot(step)) for step in snapshots[:-1]
    ]
    by_snapshot.append(own)
    initial = untrained = by_snapshot[0]
    null = trained.untrained()
    if not are_same_weights(trained.snapshot(0), null):
        untrained = pointers_of("untrained attention", null)
    constructed = _constructed_pointing(SubleqSettings(**native_shape(shape.machine)))

    def by_network(key: str) -> np.ndarray:
        return np.stack(np.broadcast_arrays(own[key], untrained[key], constructed[key]), axis=1)

    found = own | pointing.of_every_head(final)
    found |= {"k_off_init": initial["k_off"], "s_off_init": initial["s_off"]}
    for name in _SHARED_BY_ALL_NETWORKS:
        found[f"{name}_of[network]"] = by_network(name)
    for key in _DRAWN_FOR_ALL_NETWORKS:
        del found[key]
        found[key.replace("[", "[network,")] = by_network(key)
    for name in _FOLLOWED:
        found[f"progress_{name}[snapshot]"] = np.stack([x[name] for x in by_snapshot], axis=1)
    return found


def _label(task: SubleqSettings, measures: Measures, snapshots: Sequence[int]) -> xr.Dataset:
    machine, runs = task.machine, len(measures["k_off"])
    sources = measures["head_source[layer,head,role]"]
    measures["head_source[layer,head,role]"] = np.array(source_names(machine), object)[sources]
    measures["welch_bound"] = np.full(runs, pointing.welch_bound(machine.positions, task.d_head))
    measures["k_off_random"] = np.full(runs, pointing.random_key_level(task.d_head))
    axes = {
        "network": ("trained", "untrained", "constructed"),
        "role": role_names(machine),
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
        listed = list(dict.fromkeys(suite().kinds))
        passed = dataset.first_wrong_step == PASSED
        dataset["programs_passed"] = passed.sum("program")
        dataset["kind_passed"] = passed.groupby(kinds).sum().sel(kind=listed)
        dataset["kind_total"] = xr.ones_like(passed).groupby(kinds).sum().sel(kind=listed)
    return dataset


@functools.lru_cache(maxsize=4)
def _constructed_pointing(native: SubleqSettings) -> Measures:
    """Each of its pointers is read by one head alone, so attention finds them."""
    stack = jax.tree.map(lambda x: x[None], construct(native))
    return pointing.of_pointers(pointing.probed("", native, stack, RunMapper()), np.zeros(1))
