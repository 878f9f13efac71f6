"""A network built from the circuits that another's weights hold, and how much of it that gives."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.groups._algebra.rho_sets import Circuit
from repuniv_jax.groups._analysis.applicability import NEEDS_PLAIN_NEURONS, has_plain_neurons
from repuniv_jax.groups._analysis.reading import Reading, read_circuits
from repuniv_jax.groups._analysis.symmetry import Profile, logit_profile
from repuniv_jax.groups._model.view import network_of, neuron_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Params, compute, ratio

_LEAST_SHARE = 0.03  # of all circuits' logits, in root mean square, for a circuit to be kept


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


def rebuild(task: GroupSettings, params: Params) -> Rebuilt:
    """Read the circuits from a one-layer MLP's weights, and build a network from them alone.

    Nothing is fitted to the logits. It runs on the host, so it is not for `vmap`.
    """
    if not has_plain_neurons(task):
        raise InputError(f"This network's circuits cannot be read: {NEEDS_PLAIN_NEURONS}.")
    weights, real = compute(_weights_and_profile, task, params)
    circuits = main_circuits(task, read_circuits(task.group, task.activation, weights))
    silent = np.zeros((3, task.group.order, 1))
    rebuilt = np.dstack([circuit.weights(task.group) for circuit in circuits] or [silent])
    r2 = r_squared(real, profile_of(task, circuits))
    return Rebuilt(*network_of(task, rebuilt), r2, count_numbers(task, circuits))


def main_circuits(task: GroupSettings, reading: Reading) -> list[Circuit]:
    circuits = [found.circuit for found in reading.circuits]
    least = _LEAST_SHARE * np.linalg.norm(profile_of(task, circuits))
    return [x for x in circuits if np.linalg.norm(profile_of(task, [x])) > least]


def profile_of(task: GroupSettings, circuits: list[Circuit]) -> Float[np.ndarray, "n"]:
    profiles = (circuit.profile(task.group, task.activation) for circuit in circuits)
    return sum(profiles, np.zeros(task.group.order))


def r_squared(real: Profile, rebuilt: Float[np.ndarray, "n"]) -> float:
    """What of the real logits does not depend on `a^-1 c b^-1` is error, whatever was rebuilt."""
    return float(ratio(np.mean(2 * real.by_element * rebuilt - rebuilt**2), real.mean_square))


def count_numbers(task: GroupSettings, circuits: list[Circuit]) -> int:
    """A circuit has a direction x and a size. Under rotations x does not matter."""
    own = sum(task.group.irrep(circuit.irrep).degree for circuit in circuits)
    return own + len(circuits) * (task.activation == "gelu")  # which changes shape with its scale


def _weights_and_profile(task: GroupSettings, params: Params) -> tuple[Array, Profile]:
    return neuron_weights(task, params), logit_profile(task, params)
