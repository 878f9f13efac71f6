"""Every analysis of the SUBLEQ study, applied to a stack of runs."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from repuniv_jax.study import Measures, Params, Trained, compute, labelled
from repuniv_jax.subleq._analysis import geometry, heads, roles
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
    # What a network computes does not depend on the instruction set that it was taught.
    plain, _ = split_instruction(task.machine)
    shape = dataclasses.replace(task, machine=plain, instruction=plain.instruction)
    own = trained.each_run("attention", _pointing, shape, trained.params)
    snapshots = sorted({0, *trained.snapshot_steps})
    earlier = [
        trained.each_run(f"attention at step {step}", _pointing, shape, trained.snapshot(step))
        for step in snapshots[:-1]
    ]
    by_snapshot = [*earlier, own]
    initial = by_snapshot[0]
    constructed = _constructed_pointing(SubleqSettings(**native_shape(task.machine)))

    def by_network(key: str) -> np.ndarray:
        return np.stack(np.broadcast_arrays(own[key], initial[key], constructed[key]), axis=1)

    found = own | behaviour(task, shape, trained)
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
    return compute(_pointing, native, construct(native))


def _pointing(task: SubleqSettings, params: Params) -> Measures:
    """Key geometry by head, and of the two heads that attend most to mem[a] and to mem[b]."""
    keys, probe = geometry.position_keys(task, params), heads.probe_heads(task, params)
    by_head, on_inputs = geometry.head_k_off(keys), geometry.head_k_off(probe.input_keys)
    pointers = jnp.array([-2, -1])
    best = probe.attention[..., pointers].reshape(-1, 2).argmax(0)
    layer, head = jnp.unravel_index(best, by_head.shape)
    tables = probe.scores[layer, head, pointers]
    curves, fits = jax.vmap(heads.score_by_offset)(tables)
    return {
        "k_off": jnp.nanmean(by_head),
        "k_off_inputs": jnp.nanmean(on_inputs),
        "s_off": heads.s_off(tables).mean(),
        "score_rank": heads.score_rank(tables).mean(),
        "quadratic_fit": fits.mean(),
        "pointer_attention": probe.attention[layer, head, pointers].mean(),
        "head_k_off[layer,head]": by_head,
        "head_k_off_inputs[layer,head]": on_inputs,
        "head_attention[layer,head,role]": probe.attention,
        "head_source[layer,head,role]": probe.source,
        "head_s_off[layer,head,role]": heads.s_off(probe.scores),
        "overlap[pointer,position,other_position]": geometry.key_overlap(keys[layer, head]),
        "offset_score[pointer,offset]": curves,
    }
