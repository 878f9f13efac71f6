"""The circuits of a stack of one-layer MLPs, rebuilt and tabulated."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float

from repuniv_jax.groups._algebra.subgroups import subgroups
from repuniv_jax.groups._analysis import rebuilding
from repuniv_jax.groups._analysis.applicability import why_no_circuits
from repuniv_jax.groups._analysis.circuit_table import circuit_table
from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES
from repuniv_jax.groups._analysis.pairs import shown_pairs
from repuniv_jax.groups._analysis.reading import Reading, described, read_circuits
from repuniv_jax.groups._analysis.symmetry import Profile
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Measures, labelled, take


class Stack(NamedTuple):
    weights: Float[np.ndarray, "runs 3 n neurons"]
    variance: Float[Any, "runs neurons"]
    logits: Profile


def circuits_of_runs(task: GroupSettings, trained: Stack, untrained: Stack) -> xr.Dataset:
    readings, initial = (
        [read_circuits(task.group, task.activation, weights) for weights in stack.weights]
        for stack in (trained, untrained)
    )
    found = _rebuilt(task, readings, trained.logits)
    found["untrained_rebuilt_r2"] = _rebuilt(task, initial, untrained.logits)["rebuilt_r2"]
    if why_no_circuits(task):
        return labelled(found, ["run"], {})
    table, at_first = _tabulated(task, readings, trained), _tabulated(task, initial, untrained)
    found |= {f"circuit_{name}[irrep,subgroup]": table[name].values for name in CIRCUIT_MEASURES}
    for name in ("neurons", "variance_share"):
        found[f"untrained_circuit_{name}[irrep,subgroup]"] = at_first[name].values
    found |= _fit_by_chance(task, table.neurons.values.any(axis=-1), untrained.weights)
    return labelled(found, ["run"], _axes(task))


def _axes(task: GroupSettings) -> dict[str, list[str]]:
    return {
        "irrep": task.group.irrep_names,
        "subgroup": getattr(subgroups(task.group), "class_names", []),
    }


def _rebuilt(task: GroupSettings, readings: list[Reading], real: Profile) -> Measures:
    group, found = task.group, defaultdict[str, list](list)
    a_inverse, b_inverse = (group.inverse[x][:, None] for x in shown_pairs(task))
    elements = group.table[group.table[a_inverse, np.arange(group.order)], b_inverse]
    for run, reading in enumerate(readings):
        circuits = rebuilding.main_circuits(task, reading)
        profile = rebuilding.profile_of(task, circuits)
        found["rebuilt_r2"].append(rebuilding.r_squared(take(real, run), profile))
        found["rebuilt_numbers"].append(rebuilding.count_numbers(task, circuits))
        found["rebuilt_logits[shown_pair,element]"].append(np.float32(profile[elements]))
    return {name: np.array(values) for name, values in found.items()}


def _tabulated(task: GroupSettings, readings: list[Reading], stack: Stack) -> xr.Dataset:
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
