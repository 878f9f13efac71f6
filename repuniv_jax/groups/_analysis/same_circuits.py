"""Are two runs' circuits of one kind the same, up to the task's symmetries?"""

import numpy as np
from jaxtyping import Float

from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.rho_sets import Weights, neurons_at, unit
from repuniv_jax.groups._analysis.compare import align_mlps, disjoint_pairs
from repuniv_jax.groups._analysis.reading import Found
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import RunMapper


def compare_circuits(
    task: GroupSettings,
    weights: Float[np.ndarray, "runs 3 n neurons"],
    circuits: list[Found],
    each_run: RunMapper,
) -> tuple[Float[np.ndarray, "pair"], Float[np.ndarray, "pair"]]:
    """The aligned CKA of each run's circuit with its partner's, and the same with a random x."""
    rng, pairs = np.random.default_rng(0), disjoint_pairs(len(circuits))
    real = [_alone(*run) for run in zip(weights, circuits, strict=True)]
    turned = [_with_random_x(task, *run, rng) for run in zip(real, circuits, strict=True)]
    cka, null = (align_mlps(task, np.stack(x), pairs, each_run).cka for x in (real, turned))
    return np.asarray(cka), np.asarray(null)


def _alone(weights: Weights, found: Found) -> Weights:
    return weights * np.isin(np.arange(weights.shape[-1]), found.neurons.number)


def _with_random_x(
    task: GroupSettings, weights: Weights, found: Found, rng: np.random.Generator
) -> Weights:
    """The same neurons, in the same cells and at the same sizes."""
    circuit, neurons, _ = found
    rho, x = irrep_matrices(task.group, circuit.irrep), unit(rng.normal(size=len(circuit.x)))
    scales = neurons.input_scale * np.sign(neurons.x @ circuit.x)
    turned = weights.copy()
    turned[:2, :, neurons.number] = scales * neurons_at(rho, neurons.p, x, neurons.q)[:2]
    return turned
