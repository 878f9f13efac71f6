"""Probes and patching for a stack of runs, beside the untrained and the hand-built network."""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.study import Measures, Params, RunMapper, Trained, compute, take
from repuniv_jax.subleq._analysis import linear_probes, patching
from repuniv_jax.subleq._analysis.quantities import QUANTITIES
from repuniv_jax.subleq._analysis.roles import ROLES
from repuniv_jax.subleq._computer.interpreter import join_instruction, split_instruction
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.construction import construct, native_shape
from repuniv_jax.subleq._settings import SubleqSettings

SITES = (*ROLES, "another cell")

_PROBES, _PATCHING = "probe[quantity,depth,site]", "patch[quantity,depth,role,answer]"


def locate(task: SubleqSettings, shape: SubleqSettings, trained: Trained) -> Measures:
    """`shape` is `task` without its instruction set."""
    own, initial = (
        _maps(what, shape, task.machine, params, trained.each_run)
        for what, params in (("probes", trained.params), ("untrained probes", trained.snapshot(0)))
    )
    built = _of_the_construction(shape.machine)
    found = {"probe_r2": _fetched(own[_PROBES]), "probe_r2_init": _fetched(initial[_PROBES])}
    for key in (_PROBES, _PATCHING):
        networks = _to_one_depth(own[key], initial[key], built[key])
        found[key.replace("[", "_of[network,")] = np.stack(np.broadcast_arrays(*networks), axis=1)
    return found


def _maps(
    what: str, shape: SubleqSettings, machine: Machine, stack: Params, each_run: RunMapper
) -> Measures:
    shared = compute(_states_to_locate_on, *split_instruction(machine))
    runs, width = np.arange(len(stack["W_U"])), each_run.max_width
    probes, effects = list[Array](), list[Array]()
    for wave in np.split(runs, runs[width::width]):  # since the products are large
        products, own_effects = each_run(what, _located, shape, take(stack, wave), shared=shared)
        probes += map(linear_probes.held_out_r_squared, products)
        effects.append(own_effects)
    by_source = np.stack(probes)
    best_cell = by_source[..., len(ROLES) :].max(axis=-1, keepdims=True)
    by_site = np.concatenate([by_source[..., : len(ROLES)], best_cell], axis=-1)
    return {_PROBES: by_site, _PATCHING: np.concatenate(effects)}


def _states_to_locate_on(
    plain: Machine, instruction: Int[Array, ""]
) -> tuple[linear_probes.Folds, patching.Pairs]:
    machine = join_instruction(plain, instruction)
    return linear_probes.states_for_probes(machine), patching.states_for_patching(machine)


def _located(
    shape: SubleqSettings, params: Params, folds: linear_probes.Folds, pairs: patching.Pairs
) -> tuple[linear_probes.Products, Float[Array, "quantity depth role answer"]]:
    return linear_probes.products_on(shape, params, folds), patching.effects_on(
        shape, params, pairs
    )


@functools.lru_cache(maxsize=4)
def _of_the_construction(machine: Machine) -> Measures:
    native = SubleqSettings(**native_shape(machine))
    return _maps(
        "", native, machine, jax.tree.map(lambda x: x[None], construct(native)), RunMapper()
    )


def _fetched(probes: Float[np.ndarray, "run quantity depth site"]) -> Float[np.ndarray, "run"]:
    """The best R^2 away from the value's own cell, as a mean over mem[a] and mem[b]."""
    best = [
        np.delete(probes[:, QUANTITIES.index(name)], SITES.index(name), axis=-1).max(axis=(1, 2))
        for name in ("mem[a]", "mem[b]")
    ]
    return np.mean(best, axis=0)


def _to_one_depth(*maps: Float[np.ndarray, "run quantity depth ..."]) -> list[np.ndarray]:
    """The hand-built network has four blocks. Depths that a network lacks are NaN."""
    deepest = max(x.shape[2] for x in maps)
    widths = [[(0, (deepest - x.shape[2]) * (axis == 2)) for axis in range(x.ndim)] for x in maps]
    return [np.pad(x, own, constant_values=np.nan) for x, own in zip(maps, widths, strict=True)]
