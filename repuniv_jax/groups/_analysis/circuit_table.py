"""A network's rho-set circuits, by irrep and class of subgroups: the rows of circuits.csv."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from repuniv_jax.groups._algebra.rho_sets import Circuit
from repuniv_jax.groups._analysis.applicability import why_no_circuits
from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES, is_circuit
from repuniv_jax.groups._analysis.pairs import neuron_means
from repuniv_jax.groups._analysis.reading import Found, Neurons, Places, Reading, read_circuits
from repuniv_jax.groups._analysis.rebuilding import profile_of
from repuniv_jax.groups._analysis.symmetry import logit_profile
from repuniv_jax.groups._model.view import neuron_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Params, compute, ratio

Variances = Float[np.ndarray, "neurons"]

_NO_SUBGROUP = "C1"


def rho_set_circuits(task: GroupSettings, params: Params) -> pd.DataFrame:
    """Fit the rho-set description to a one-layer MLP. It runs on the host, so it is not for `vmap`.

    There is a row for each irrep and class of subgroups that has neurons, as in circuits.csv.
    """
    if reason := why_no_circuits(task):
        raise InputError(f"Rho-set circuits cannot be fitted: {reason}.")
    weights, *sizes = compute(_weights_and_sizes, task, params)
    table = circuit_table(task, read_circuits(task.group, task.activation, weights), *sizes)
    return table.assign(is_circuit=is_circuit(table))


def circuit_table(
    task: GroupSettings, reading: Reading, variance: Variances, logits_mean_square: float
) -> pd.DataFrame:
    rows = []
    for (irrep, subgroup), alike in by_kind(reading).items():
        neurons, places = jax.tree.map(lambda *x: np.concatenate(x), *(x[1:] for x in alike))
        logits = profile_of(task, [found.circuit for found in alike])
        rows.append(
            {
                **_of_neurons(irrep, subgroup, neurons, variance),
                "orbit_size": len(alike[0].circuit.P.points),
                "grid_fill": max(_grid_fill(x.circuit, x.places, neurons, places) for x in alike),
                "logit_share": np.sqrt(ratio(np.mean(logits**2), logits_mean_square)),
                "orbit_distance": np.average(places.distance.mean(1), weights=neurons.size),
                "null_orbit_distance": np.average(
                    places.null_distance.mean(1), weights=neurons.size
                ),
            }
        )
    rows += _loose_rows(task, reading, variance)
    return pd.DataFrame(rows, columns=["irrep", "subgroup", *CIRCUIT_MEASURES])


def by_kind(reading: Reading) -> dict[tuple[str, str], list[Found]]:
    """The circuits on orbits, by irrep and class of subgroups. They differ in their x."""
    kinds = defaultdict(list)
    for found in reading.circuits:
        if subgroup := found.circuit.P.subgroup:
            kinds[found.circuit.irrep, subgroup].append(found)
    return kinds


def _loose_rows(task: GroupSettings, reading: Reading, variance: Variances) -> Iterator[dict]:
    for irrep, neurons in reading.loose.items():
        if task.group.irrep(irrep).indicator == 1 and (irrep, _NO_SUBGROUP) not in by_kind(reading):
            yield _of_neurons(irrep, _NO_SUBGROUP, neurons, variance) | {"grid_fill": 0}


def _of_neurons(irrep: str, subgroup: str, neurons: Neurons, variance: Variances) -> dict:
    return {
        "irrep": irrep,
        "subgroup": subgroup,
        "neurons": len(neurons.number),
        "variance_share": ratio(variance[neurons.number].sum(), variance.sum()),
        "rank_one": np.average(neurons.rank_one, weights=neurons.size),
        "alignment": np.average(neurons.alignment, weights=neurons.size),
    }


def _grid_fill(circuit: Circuit, own: Any, neurons: Neurons, places: Places) -> float:
    """By all neurons on the circuit's two orbits, whatever their x."""
    is_on_grid = (places.orbit == own.orbit[0]).all(axis=1) & (neurons.alignment > 0)
    # Where both orbits are symmetric, the cells (p, q) and (-p, -q) do the same work.
    cells = circuit.cells / (1 + (circuit.P.is_symmetric and circuit.Q.is_symmetric))
    return len(np.unique(places.point[is_on_grid], axis=0)) / cells


def _weights_and_sizes(task: GroupSettings, params: Params) -> tuple[Array, Array, Array]:
    variance = neuron_means(task, params).variance
    return neuron_weights(task, params), variance, logit_profile(task, params).mean_square
