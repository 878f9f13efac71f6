"""The rho-set circuits that one-layer MLPs hold: tabulated, and rebuilt into networks.

`reading` finds them. The table is by irrep and class of subgroups, as in circuits.csv.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Bool, Float

from repuniv_jax.groups._algebra.rho_sets import Circuit
from repuniv_jax.groups._analysis.applicability import (
    NEEDS_PLAIN_NEURONS,
    class_names,
    has_plain_neurons,
    why_no_circuits,
)
from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES, is_circuit
from repuniv_jax.groups._analysis.pairs import Profile, logit_profile, neuron_means, shown_pairs
from repuniv_jax.groups._analysis.reading import (
    Found,
    Neurons,
    Places,
    Reading,
    described,
    read_circuits,
)
from repuniv_jax.groups._model.view import network_of, neuron_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Measures, Params, compute, labelled, ratio, take

Variances = Float[np.ndarray, "neurons"]

_NO_SUBGROUP = "C1"
_LEAST_SHARE = 0.03  # of all circuits' logits, in root mean square, for a circuit to be kept


class Mlps(NamedTuple):
    """What reading their circuits needs to know of a stack of networks."""

    weights: Float[np.ndarray, "runs 3 n neurons"]
    variance: Float[Any, "runs neurons"]
    logits: Profile


class Rebuilt(NamedTuple):
    """A network that has nothing but full rho-set circuits.

    Attributes:
        task: Its task, which has one-hot inputs and a width of its own.
        params: Its weights.
        r2: The share of the real network's centred logits that its logits give.
        numbers: How many real numbers it was built from.
    """

    task: Any
    params: Params
    r2: float
    numbers: int


def circuits_of_runs(task: GroupSettings, trained: Mlps, untrained: Mlps) -> xr.Dataset:
    readings = [read_circuits(task.group, task.activation, x) for x in trained.weights]
    initial = [read_circuits(task.group, task.activation, x) for x in untrained.weights]
    found = _rebuilt(task, readings, trained.logits)
    found["untrained_rebuilt_r2"] = _rebuilt(task, initial, untrained.logits)["rebuilt_r2"]
    if why_no_circuits(task):
        return labelled(found, ["run"], {})
    table = _tabulated(task, readings, trained)
    at_first = _tabulated(task, initial, untrained)
    found |= {f"circuit_{name}[irrep,subgroup]": table[name].values for name in CIRCUIT_MEASURES}
    for name in ("neurons", "variance_share"):
        found[f"untrained_circuit_{name}[irrep,subgroup]"] = at_first[name].values
    found |= _fit_by_chance(task, table.neurons.values.any(axis=-1), untrained.weights)
    return labelled(found, ["run"], _axes(task))


def _axes(task: GroupSettings) -> dict[str, list[str]]:
    return {"irrep": task.group.irrep_names, "subgroup": class_names(task)}


def _rebuilt(task: GroupSettings, readings: list[Reading], real: Profile) -> Measures:
    group = task.group
    found = defaultdict[str, list](list)
    a_inverse, b_inverse = (group.inverse[x][:, None] for x in shown_pairs(task))
    elements = group.table[group.table[a_inverse, np.arange(group.order)], b_inverse]
    for run, reading in enumerate(readings):
        circuits = _main_circuits(task, reading)
        profile = _profile_of(task, circuits)
        found["rebuilt_r2"].append(_r_squared(take(real, run), profile))
        found["rebuilt_numbers"].append(_count_numbers(task, circuits))
        found["rebuilt_logits[shown_pair,element]"].append(np.float32(profile[elements]))
    return {name: np.array(values) for name, values in found.items()}


def _tabulated(task: GroupSettings, readings: list[Reading], stack: Mlps) -> xr.Dataset:
    """By run, irrep and class of subgroups. Where there is no neuron, the counts are zero."""
    irreps, classes = _axes(task).values()
    values = np.full((len(CIRCUIT_MEASURES), len(readings), len(irreps), len(classes)), np.nan)
    values[:2] = 0
    for run, reading in enumerate(readings):
        mean_square = float(stack.logits.mean_square[run])
        table = circuit_table(task, reading, stack.variance[run], mean_square)
        for irrep, subgroup, *row in table.to_numpy():
            values[:, run, irreps.index(irrep), classes.index(subgroup)] = row
    named = dict(zip(CIRCUIT_MEASURES, values.astype(np.float32), strict=True))
    return labelled(named, ["run", "irrep", "subgroup"], {})


def _fit_by_chance(
    task: GroupSettings, has_neurons: Bool[np.ndarray, "runs irrep"], untrained: np.ndarray
) -> Measures:
    chance = np.full((2, *has_neurons.shape), np.nan, np.float32)
    for run, irrep in np.argwhere(has_neurons):
        neurons = described(task.group, task.group.irrep_names[irrep], untrained[run])
        chance[:, run, irrep] = neurons.rank_one.mean(), neurons.alignment.mean()
    names = (f"untrained_circuit_{name}[irrep]" for name in ("rank_one", "alignment"))
    return dict(zip(names, chance, strict=True))


def rho_set_circuits(task: GroupSettings, params: Params) -> pd.DataFrame:
    """Fit the rho-set description to a one-layer MLP. It runs on the host, so it is not for `vmap`.

    There is a row for each irrep and class of subgroups that has neurons, as in circuits.csv.
    """
    reason = why_no_circuits(task)
    if reason:
        raise InputError(f"Rho-set circuits cannot be fitted: {reason}.")
    weights, variance, mean_square = compute(_weights_and_sizes, task, params)
    reading = read_circuits(task.group, task.activation, weights)
    table = circuit_table(task, reading, variance, mean_square)
    return table.assign(is_circuit=is_circuit(table))


def circuit_table(
    task: GroupSettings, reading: Reading, variance: Variances, logits_mean_square: float
) -> pd.DataFrame:
    rows = []
    for (irrep, subgroup), alike in by_kind(reading).items():
        neurons, places = jax.tree.map(lambda *x: np.concatenate(x), *(x[1:] for x in alike))
        logits = _profile_of(task, [found.circuit for found in alike])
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
        subgroup = found.circuit.P.subgroup
        if subgroup:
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
    filled = len(np.unique(places.point[is_on_grid], axis=0))
    # Where both orbits are symmetric, the cells (p, q) and (-p, -q) do the same work.
    if circuit.P.is_symmetric and circuit.Q.is_symmetric:
        return 2 * filled / circuit.cells
    return filled / circuit.cells


def _weights_and_sizes(task: GroupSettings, params: Params) -> tuple[Array, Array, Array]:
    variance = neuron_means(task, params).variance
    return neuron_weights(task, params), variance, logit_profile(task, params).mean_square


def rebuild(task: GroupSettings, params: Params) -> Rebuilt:
    """Read the circuits from a one-layer MLP's weights, and build a network from them alone.

    Nothing is fitted to the logits. It runs on the host, so it is not for `vmap`.
    """
    if not has_plain_neurons(task):
        raise InputError(f"This network's circuits cannot be read: {NEEDS_PLAIN_NEURONS}.")
    weights, real = compute(_weights_and_profile, task, params)
    circuits = _main_circuits(task, read_circuits(task.group, task.activation, weights))
    silent = np.zeros((3, task.group.order, 1))
    rebuilt = np.dstack([circuit.weights(task.group) for circuit in circuits] or [silent])
    r2 = _r_squared(real, _profile_of(task, circuits))
    return Rebuilt(*network_of(task, rebuilt), r2, _count_numbers(task, circuits))


def _main_circuits(task: GroupSettings, reading: Reading) -> list[Circuit]:
    circuits = [found.circuit for found in reading.circuits]
    least = _LEAST_SHARE * np.linalg.norm(_profile_of(task, circuits))
    return [x for x in circuits if np.linalg.norm(_profile_of(task, [x])) > least]


def _profile_of(task: GroupSettings, circuits: list[Circuit]) -> Float[np.ndarray, "n"]:
    profiles = (circuit.profile(task.group, task.activation) for circuit in circuits)
    return sum(profiles, np.zeros(task.group.order))


def _r_squared(real: Profile, rebuilt: Float[np.ndarray, "n"]) -> float:
    """What of the real logits does not depend on `a^-1 c b^-1` is error, whatever was rebuilt."""
    return float(ratio(np.mean(2 * real.by_element * rebuilt - rebuilt**2), real.mean_square))


def _count_numbers(task: GroupSettings, circuits: list[Circuit]) -> int:
    """A circuit has a direction x and a size. Under rotations x does not matter."""
    numbers = sum(task.group.irrep(circuit.irrep).degree for circuit in circuits)
    if task.activation == "gelu":  # which changes shape with its scale
        numbers += len(circuits)
    return numbers


def _weights_and_profile(task: GroupSettings, params: Params) -> tuple[Array, Profile]:
    return neuron_weights(task, params), logit_profile(task, params)
