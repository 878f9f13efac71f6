"""Probes and patching for a stack of runs, beside the untrained and the hand-built network."""

import functools

import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.study import Measures, Params, Trained, compute
from repuniv_jax.subleq._analysis.linear_probes import linear_probes
from repuniv_jax.subleq._analysis.patching import patching_effects
from repuniv_jax.subleq._analysis.quantities import QUANTITIES
from repuniv_jax.subleq._analysis.roles import ROLES
from repuniv_jax.subleq._computer.interpreter import split_instruction
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.construction import construct, native_shape
from repuniv_jax.subleq._model.network import with_instruction
from repuniv_jax.subleq._settings import SubleqSettings

SITES = (*ROLES, "another cell")

_PROBES, _PATCHING = "probe[quantity,depth,site]", "patch[quantity,depth,role,answer]"


def locate(task: SubleqSettings, shape: SubleqSettings, trained: Trained) -> Measures:
    """`shape` is `task` without its instruction set."""
    shared = (split_instruction(task.machine)[1],)
    own, initial = (
        trained.each_run(what, _located, shape, params, shared=shared)
        for what, params in (("probes", trained.params), ("untrained probes", trained.snapshot(0)))
    )
    built = _of_the_construction(shape.machine)
    found = {"probe_r2": _fetched(own[_PROBES]), "probe_r2_init": _fetched(initial[_PROBES])}
    for key in (_PROBES, _PATCHING):
        networks = _to_one_depth(own[key], initial[key], built[key][None])
        found[key.replace("[", "_of[network,")] = np.stack(np.broadcast_arrays(*networks), axis=1)
    return found


def _located(shape: SubleqSettings, params: Params, instruction: Int[Array, ""]) -> Measures:
    task = with_instruction(shape, instruction)
    by_source = linear_probes(task, params)
    best_cell = by_source[..., len(ROLES) :].max(axis=-1)
    by_site = by_source[..., : len(SITES)].at[..., -1].set(best_cell)
    return {_PROBES: by_site, _PATCHING: patching_effects(task, params)}


@functools.lru_cache(maxsize=4)
def _of_the_construction(machine: Machine) -> Measures:
    native = SubleqSettings(**native_shape(machine))
    return compute(_located, native, construct(native), split_instruction(machine)[1])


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
