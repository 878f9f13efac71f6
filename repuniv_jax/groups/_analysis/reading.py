"""Reading rho-set circuits from a one-layer MLP's weights, without looking at its logits.

A rho-set neuron's Fourier blocks are U = p x', V = -x q' and W = UV, each times a number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.group import Group, Irrep
from repuniv_jax.groups._algebra.rho_sets import (
    ANY_PHASE,
    Circuit,
    Orbit,
    Vectors,
    Weights,
    special_orbits,
    unit,
)
from repuniv_jax.groups._analysis.definitions import is_on_orbit
from repuniv_jax.study import ratio, take

PerNeuron = Float[np.ndarray, "neurons"]

# A neuron belongs to an irrep if it has at most this much of what chance would put in the others.
_MOST_ELSEWHERE = 0.25
_LEAST_SIZE = 1e-4  # of the largest neuron's, so that a dying neuron fills no cell
_NEAR = 0.3  # the greatest distance from which a direction counts as an orbit's point
_SAME_X = 0.98  # a cosine


class Neurons(NamedTuple):
    """What some neurons' Fourier blocks in one irrep say."""

    number: Int[np.ndarray, "neurons"]
    size: PerNeuron
    p: Vectors
    x: Vectors
    q: Vectors
    input_scale: PerNeuron
    output_scale: PerNeuron
    rank_one: PerNeuron
    alignment: PerNeuron


class Places(NamedTuple):
    """Where each neuron's p and q lie among an irrep's special orbits."""

    orbit: Int[np.ndarray, "neurons 2"]  # -1 where none is near
    point: Int[np.ndarray, "neurons 2"]
    distance: Float[np.ndarray, "neurons 2"]
    null_distance: Float[np.ndarray, "neurons 2"]  # that of random directions that count as near


class Found(NamedTuple):
    """A circuit, and the neurons that it was read from. Those of any phase have no places."""

    circuit: Circuit
    neurons: Neurons
    places: Places | None


class Reading(NamedTuple):
    circuits: list[Found]
    loose: dict[str, Neurons]  # by irrep, those that lie in it but on no orbit


def read_circuits(group: Group, activation: str, weights: Weights) -> Reading:
    reading = Reading([], {})
    for irrep, neurons in _neurons_by_irrep(group, weights):
        orbits = special_orbits(group, irrep.name)
        neurons, places = _placed(orbits, neurons)
        is_placed = _can_be_trusted(irrep, neurons, places)
        placed = take((neurons, places), is_placed)
        reading.circuits.extend(_on_orbits(irrep, activation, orbits, *placed))
        if not is_placed.all():
            loose = reading.loose[irrep.name] = take(neurons, ~is_placed)
            if irrep.dimension == 2:
                reading.circuits.extend(_of_any_phase(irrep, activation, loose))
    return reading


def described(group: Group, irrep: str, weights: Weights) -> Neurons:
    """All neurons, as if they belonged to this irrep."""
    rho = irrep_matrices(group, irrep)
    U, V, W = np.tensordot(weights, rho, axes=(1, 0)) * rho.shape[1] / len(rho)
    x = np.linalg.svd(np.concatenate([U, V.mT], axis=1))[2][:, 0]
    from_a, from_b = np.einsum("mij,mj->mi", U, x), -np.einsum("mi,mij->mj", x, V)
    p, q = unit(from_a), unit(from_b)
    input_scale = np.linalg.norm([from_a, from_b], axis=-1).mean(axis=0)
    output_scale = -np.einsum("mi,mij,mj->m", p, W, q)
    singular = np.linalg.svd(np.stack([U, V]), compute_uv=False) ** 2
    rank_one = ratio(singular[..., 0], singular.sum(axis=-1)).mean(axis=0)
    product, output = (unit(block.reshape(len(U), -1)) for block in (U @ V, W))
    alignment, numbers = np.sum(product * output, axis=1), np.arange(len(U))
    return Neurons(
        numbers, _sizes(weights), p, x, q, input_scale, output_scale, rank_one, alignment
    )


def _sizes(weights: Weights) -> PerNeuron:
    from_a, from_b, to_logits = weights.var(axis=1)
    return np.sqrt((from_a + from_b) * to_logits)


def _neurons_by_irrep(group: Group, weights: Weights) -> Iterator[tuple[Irrep, Neurons]]:
    """The largest neurons come first."""
    if not np.isfinite(weights).all():
        return
    weights, ends = weights.astype(float), np.cumsum([irrep.rank for irrep in group.irreps])
    by_basis = np.sum((group.fourier_basis.T @ weights[:2]) ** 2, axis=0)
    energies, size = np.add.reduceat(by_basis, ends[:-1]), _sizes(weights)
    is_alive, largest_first = size > _LEAST_SIZE * size.max(), np.argsort(-size)
    for irrep, energy in zip(group.irreps[1:], energies, strict=True):
        elsewhere = _MOST_ELSEWHERE * (1 - irrep.rank / (group.order - 1))
        belongs = is_alive & (energy >= (1 - elsewhere) * energies.sum(axis=0))
        members = largest_first[belongs[largest_first]]
        if len(members):
            neurons = described(group, irrep.name, weights[..., members])
            yield irrep, neurons._replace(number=members)


def _placed(orbits: list[Orbit], neurons: Neurons) -> tuple[Neurons, Places]:
    """Negating p, x and q together changes nothing, so we take the sign that puts p first."""
    directions = np.stack([neurons.p, neurons.q], axis=1)
    kept, negated = _nearest(orbits, directions), _nearest(orbits, -directions)
    is_negated = np.where(
        kept.orbit[:, 0] == negated.orbit[:, 0],
        negated.point[:, 0] < kept.point[:, 0],
        negated.orbit[:, 0] < kept.orbit[:, 0],
    )[:, None]
    sign = np.where(is_negated, -1, 1)
    places = Places(*(np.where(is_negated, *both) for both in zip(negated, kept, strict=True)))
    return neurons._replace(p=sign * neurons.p, x=sign * neurons.x, q=sign * neurons.q), places


def _nearest(orbits: list[Orbit], directions: Float[np.ndarray, "neurons 2 d"]) -> Places:
    """A direction that is near two orbits goes to the smaller."""
    *shape, d = directions.shape
    places = Places(np.full(shape, -1), np.zeros(shape, int), np.zeros(shape), np.zeros(shape))
    for number, orbit in enumerate(orbits):
        rivals = np.vstack([x.points for x in orbits if len(x.points) <= len(orbit.points)])
        reach = min(_NEAR, np.sort(np.linalg.norm(rivals - orbit.points[0], axis=1))[1] / 2)
        cosines = directions @ orbit.points.T
        distance = np.sqrt(np.maximum(0, 2 - 2 * cosines.max(axis=-1)))
        if d == 1:  # where a direction is only a sign, any distance is rounding
            distance[:] = 0
        is_new = (places.orbit < 0) & (cosines.max(axis=-1) > 1 - reach**2 / 2)
        found = number, cosines.argmax(axis=-1), distance, reach * (d - 1) / d
        places = Places(*(np.where(is_new, *both) for both in zip(found, places, strict=True)))
    return places


def _can_be_trusted(irrep: Irrep, neurons: Neurons, places: Places) -> Bool[np.ndarray, "neurons"]:
    """In two dimensions most directions are near some orbit, so they must be nearer than that."""
    is_near = (places.orbit >= 0).all(axis=1)
    totals = (np.sum((is_near * neurons.size) @ x) for x in (places.distance, places.null_distance))
    return np.logical_and(is_near, irrep.dimension != 2 or is_on_orbit(*totals))


def _on_orbits(
    irrep: Irrep, activation: str, orbits: list[Orbit], neurons: Neurons, places: Places
) -> Iterator[Found]:
    """Neurons share a circuit if they have the same two orbits, and the same x up to its sign."""
    is_left = np.ones(len(neurons.number), bool)
    while is_left.any():
        first = is_left.argmax()
        is_alike, x = is_left & (places.orbit == places.orbit[first]).all(axis=1), neurons.x[first]
        for _ in range(2):  # around the largest neuron's x, and then around the mean
            members = is_alike & (abs(neurons.x @ x) > _SAME_X)
            x = unit((members * neurons.size * np.sign(neurons.x @ x)) @ neurons.x)
        members[first] = True
        own, (P, Q) = take(neurons, members), (orbits[number] for number in places.orbit[first])
        scale, amplitudes = _amplitudes(activation, own)
        circuit = Circuit(irrep.name, P, Q, x, scale, amplitudes.sum())
        yield Found(circuit, own, take(places, members))
        is_left &= ~members


def _of_any_phase(irrep: Irrep, activation: str, neurons: Neurons) -> Iterator[Found]:
    """Such circuits' logits are linear in x x', so two serve for all. Under rotations, one does."""
    scale, amplitudes = _amplitudes(activation, neurons)
    sizes, xs = np.linalg.eigh(neurons.x.T * amplitudes @ neurons.x)
    if irrep.indicator != 1:
        sizes, xs = amplitudes.sum(keepdims=True), np.eye(2, 1)
    for size, x in zip(sizes, xs.T, strict=True):
        yield Found(Circuit(irrep.name, ANY_PHASE, ANY_PHASE, x, scale, size), neurons, None)


def _amplitudes(activation: str, neurons: Neurons) -> tuple[float, PerNeuron]:
    """The neurons' mean input scale, and the output scale that each would have at that."""
    scale = np.average(neurons.input_scale, weights=neurons.size)
    degree = 2 if activation == "square" else 1
    return scale, neurons.output_scale * (neurons.input_scale / scale) ** degree
