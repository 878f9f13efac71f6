"""What three methods say of a population, and whether that is right."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from bench.mechanisms.populations import Population, Truth
from repuniv_jax import stats
from repuniv_jax.study import run_hooked

RIGHT, MISSED, FALSELY_SAME = "right", "missed", "falsely the same"

_INPUTS = 1024
_LEAST_OF_THE_SAME = 0.95


class Said(NamedTuple):
    same_steps: bool
    same_mechanism: bool
    families: set[frozenset[int]]


def judge(said: Said, truth: Any) -> str:
    is_one = said.same_mechanism and not said.families
    if truth is Truth.SAME:
        is_right = is_one
    elif truth is Truth.SAME_STEPS:
        is_right = said.same_steps
    elif is_one:
        return FALSELY_SAME
    elif truth is Truth.CONTINUUM:
        is_right = not (said.families or said.same_steps)
    else:
        is_right = said.families == _members(np.array(truth))
    return RIGHT if is_right else MISSED


def by_the_ladder(summary: Mapping[str, Any]) -> Said:
    found = summary["statistics"]["arms"]["all"]["similarity"]
    same = {rung for rung, own in found["measures"].items() if own["verdict"] == "the same"}
    families = found.get("split", {}).get("families", [])
    seeds = {frozenset(int(run.removeprefix("seed")) for run in x["runs"]) for x in families}
    same_steps = same >= {"function", "inputs", "steps"}
    return Said(same_steps, same_steps and "features" in same, seeds)


def by_cka(population: Population) -> Said:
    """The mean over the layers, as is usual."""
    _, caches = _passes(population)
    by_layer = [stats.pairwise_cka([own[name] for own in caches]) for name in caches[0]]
    return _of_matrix(np.mean(by_layer, axis=0))


def by_stitching(population: Population) -> Said:
    """Each layer is mapped onto another network's by least squares. The worst layer counts."""
    x, caches = _passes(population)

    @functools.partial(jax.jit, static_argnums=2)
    def fit(params: Any, stitched: Array, layer: str) -> Float[Array, ""]:
        forward = functools.partial(population.forward, params, x)
        own, _ = run_hooked(forward)
        moved, _ = run_hooked(forward, {layer: stitched})
        return 1 - ((moved - own) ** 2).mean() / own.var(axis=0).mean()

    pairs = np.ones((len(caches), len(caches)))
    for layer in caches[0]:
        for i, ours in enumerate(caches):
            given = np.column_stack([ours[layer], np.ones(len(x))])
            inverse = np.linalg.pinv(given, rcond=1e-4)
            for j, theirs in enumerate(caches):
                stitched = given @ (inverse @ theirs[layer])
                pairs[i, j] = min(pairs[i, j], fit(population.networks[j], stitched, layer))
    return _of_matrix(np.clip(np.minimum(pairs, pairs.T), 0, 1))


def _passes(population: Population) -> tuple[Array, list[dict[str, np.ndarray]]]:
    x, _ = population.inputs(jax.random.key(0), _INPUTS)
    run = jax.jit(lambda params: run_hooked(functools.partial(population.forward, params, x))[1])
    return x, [jax.device_get(run(params)) for params in population.networks]


def _of_matrix(pairs: Float[np.ndarray, "runs runs"]) -> Said:
    """A method with one number gets our interval and our search for families."""
    is_same = stats.mean_of_pairs(pairs).low >= _LEAST_OF_THE_SAME
    split = stats.families(pairs)
    return Said(is_same, is_same, _members(split.labels) if split else set())


def _members(labels: np.ndarray) -> set[frozenset[int]]:
    return {frozenset(np.flatnonzero(labels == k).tolist()) for k in range(labels.max() + 1)}
