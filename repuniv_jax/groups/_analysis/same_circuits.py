"""Are two runs' circuits of one kind the same, up to the task's symmetries?"""

import functools

import numpy as np
import xarray as xr
from jaxtyping import Float

from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.rho_sets import Weights, neurons_at, unit
from repuniv_jax.groups._analysis.alignment import align_mlps
from repuniv_jax.groups._analysis.circuit_table import by_kind
from repuniv_jax.groups._analysis.reading import Found, read_circuits
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import RunMapper

_MOST_PAIRS, _MOST_DRAWS = 25, 4


def same_circuits(
    task: GroupSettings,
    weights: Float[np.ndarray, "runs 3 n neurons"],
    has_circuit: xr.DataArray,
    each_run: RunMapper,
) -> xr.Dataset:
    """Runs that have a kind of circuit are paired off. Both of a pair get its number and CKA."""
    circuits_of = functools.cache(
        lambda run: by_kind(read_circuits(task.group, task.activation, weights[run]))
    )
    pair, cka, null = np.full((3, *has_circuit.shape), np.nan, np.float32)
    for irrep, subgroup in np.argwhere(has_circuit.sum("run").values > 1):
        kind = has_circuit.irrep.values[irrep], has_circuit.subgroup.values[subgroup]
        if task.group.irrep(kind[0]).dimension == 1:  # it has no x in which to differ
            continue
        having = np.flatnonzero(has_circuit.values[:, irrep, subgroup])
        runs = having[: 2 * min(_MOST_PAIRS, len(having) // 2)]
        largest = [max(circuits_of(run)[kind], key=lambda x: x.neurons.size.sum()) for run in runs]
        compared = compare_circuits(task, weights[runs], largest, each_run)
        pair[runs, irrep, subgroup] = np.arange(len(runs)) // 2
        cka[runs, irrep, subgroup], null[runs, irrep, subgroup] = np.repeat(compared, 2, axis=1)
    found = {"circuit_pair": pair, "circuit_cka": cka, "null_circuit_cka": null}
    return xr.Dataset({name: has_circuit.copy(data=values) for name, values in found.items()})


def compare_circuits(
    task: GroupSettings,
    weights: Float[np.ndarray, "runs 3 n neurons"],
    circuits: list[Found],
    each_run: RunMapper,
) -> tuple[Float[np.ndarray, "pair"], Float[np.ndarray, "pair"]]:
    """The aligned CKA of each run's circuit with its partner's, and the same with a random x."""
    rng = np.random.default_rng(0)
    real = [_alone(*run) for run in zip(weights, circuits, strict=True)]

    def cka_of(networks: list[Weights]) -> Float[np.ndarray, "pair"]:
        return np.asarray(align_mlps(task, np.stack(networks), each_run).cka)

    # One draw's CKA varies so much that, with few pairs, even equal circuits may not beat it.
    nulls = [
        cka_of([_with_random_x(task, *run, rng) for run in zip(real, circuits, strict=True)])
        for _ in range(min(_MOST_DRAWS, 2 * _MOST_PAIRS // len(real)))
    ]
    return cka_of(real), np.mean(nulls, axis=0)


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
