"""Every analysis of the SUBLEQ study, applied to a stack of runs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from repuniv_jax._labelled import labelled
from repuniv_jax._numerics import full_precision, unstack
from repuniv_jax._task import Measures, Params, Trained
from repuniv_jax.subleq import _geometry, _probes
from repuniv_jax.subleq._construction import can_construct, construct, native_shape
from repuniv_jax.subleq._network import Batch, chunk_size, step_accuracy
from repuniv_jax.subleq._paths import FRACTIONS, interpolation_curve, match_norms
from repuniv_jax.subleq._sampling import random_states
from repuniv_jax.subleq._settings import SubleqSettings
from repuniv_jax.subleq._suite import PASSED, first_wrong_steps, has_suite, suite

_TEST_CHUNKS = 160
_PATHS = ("constructed", "norm_matched", "trained")
_SHARED_BY_ALL_NETWORKS = ("k_off", "k_off_inputs", "s_off", "score_rank", "quadratic_fit")


def held_out_states(task: SubleqSettings, chunks: int) -> Batch:
    return random_states(task.machine, jax.random.key(2), chunks * chunk_size(task.machine))


def analyse(task: SubleqSettings, trained: Trained) -> xr.Dataset:
    networks, untrained = unstack(trained.params), unstack(trained.snapshot(0))
    states = jax.jit(held_out_states, static_argnums=(0, 1))(task, _TEST_CHUNKS)
    few = states[: 4 * chunk_size(task.machine)]
    constructed = _constructed_pointing(SubleqSettings(**native_shape(task.machine)))
    found = []
    for index, params in enumerate(networks):
        own = _pointing(task, params) | _behaviour(task, params, states, few)
        initial = _pointing(task, untrained[index])
        own |= {"k_off_init": initial["k_off"], "s_off_init": initial["s_off"]}
        for name in _SHARED_BY_ALL_NETWORKS:
            own[f"{name}_of[network]"] = [x[name] for x in (own, initial, constructed)]
        for name in ("overlap", "offset_score"):
            key = next(key for key in constructed if key.startswith(f"{name}["))
            own[key.replace("[", "[network,")] = [own.pop(key), initial[key], constructed[key]]
        partner = networks[(index + 1) % len(networks)] if len(networks) > 1 else None
        own["path_acc[path,fraction]"] = _paths(task, params, partner, few)
        found.append(jax.device_get(own))
    return _label(task, {name: np.array([own[name] for own in found]) for name in found[0]})


def _label(task: SubleqSettings, measures: Measures) -> xr.Dataset:
    machine, runs = task.machine, len(measures["k_off"])
    measures["head_source[layer,head,role]"] = np.array(_probes.source_names(machine), object)[
        measures["head_source[layer,head,role]"]
    ]
    measures["welch_bound"] = np.full(runs, _geometry.welch_bound(machine.positions, task.d_head))
    measures["k_off_random"] = np.full(runs, _geometry.random_key_level(task.d_head))
    axes = {
        "network": ("trained", "untrained", "constructed"),
        "role": _probes.role_names(machine),
        "offset": range(-machine.cells, machine.positions),
        "path": _PATHS,
        "fraction": FRACTIONS,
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
    return _pointing(native, construct(native))


@jax.jit(static_argnums=0)
@full_precision
def _pointing(task: SubleqSettings, params: Params) -> Measures:
    """Key geometry by head, and of the two heads that attend most to mem[a] and to mem[b]."""
    keys, probe = _geometry.position_keys(task, params), _probes.probe_heads(task, params)
    by_head, on_inputs = _geometry.head_k_off(keys), _geometry.head_k_off(probe.input_keys)
    pointers = jnp.array([-2, -1])
    best = probe.attention[..., pointers].reshape(-1, 2).argmax(0)
    layer, head = jnp.unravel_index(best, by_head.shape)
    tables = probe.scores[layer, head, pointers]
    curves, fits = jax.vmap(_probes.score_by_offset)(tables)
    return {
        "k_off": jnp.nanmean(by_head),
        "k_off_inputs": jnp.nanmean(on_inputs),
        "s_off": _probes.s_off(tables).mean(),
        "score_rank": _probes.score_rank(tables).mean(),
        "quadratic_fit": fits.mean(),
        "head_k_off[layer,head]": by_head,
        "head_k_off_inputs[layer,head]": on_inputs,
        "head_attention[layer,head,role]": probe.attention,
        "head_source[layer,head,role]": probe.source,
        "head_s_off[layer,head,role]": _probes.s_off(probe.scores),
        "overlap[pointer,position,other_position]": _geometry.key_overlap(keys[layer, head]),
        "offset_score[pointer,offset]": curves,
    }


@jax.jit(static_argnums=0)
def _behaviour(task: SubleqSettings, params: Params, states: Batch, few: Batch) -> Measures:
    measured = {
        "step_acc": step_accuracy(task, params, states),
        "ablated_acc[layer,head]": _probes.head_ablations(task, params, few),
    }
    if has_suite(task.machine):
        measured["first_wrong_step[program]"] = first_wrong_steps(task, params)
    return measured


def _paths(task: SubleqSettings, params: Params, partner: Params | None, states: Batch) -> list:
    """Accuracy on the way to `params`, from each start in `_PATHS` that exists."""
    built = construct(task) if can_construct(task) else None
    if built is not None and built["W_U"].shape != params["W_U"].shape:
        built = None
    starts = (built, built and match_norms(built, params), partner)
    return [
        np.full(len(FRACTIONS), np.nan) if start is None else _curve(task, start, params, states)
        for start in starts
    ]


_curve = jax.jit(interpolation_curve, static_argnums=0)
