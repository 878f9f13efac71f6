"""Networks whose mechanism is known, on any group, to calibrate a measure against.

Each function returns a task and the weights of a one-layer MLP that gets every pair right, unless
you name irreps or subgroups that cannot tell all elements apart.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.rho_sets import (
    ANY_PHASE,
    Circuit,
    Weights,
    orbit_of,
    special_orbits,
    unit,
)
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._algebra.subgroups import MAX_ORDER, subgroups
from repuniv_jax.groups._model.view import network_of
from repuniv_jax.groups._settings import MAX_WIDTH
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import InputError, Params, suggest

Control = tuple[GroupTask, Params]
Names = str | Sequence[str]
"""A list of names, or names in one text, as in runs.csv."""
Profile = Float[np.ndarray, "n"]
"""Logits that depend only on `a^-1 c b^-1`, by that element."""

_MARGIN = 15  # between the right logit and the next, about as in a trained network
_RANDOM_NEURONS_PER_ELEMENT = 40


def rho_set_network(group: Any, irreps: Names = (), seed: int = 0) -> Control:
    """Full rho-set circuits, each on its irrep's smallest orbit and with a random x.

    `group` is whatever `make_group` takes. A circuit is built in each of `irreps`: by default, the
    cheapest that tell all elements apart.
    """
    group, rng = make_group(group), np.random.default_rng(seed)
    circuits = [
        _circuit(group, name, rng) for name in _checked(group, irreps) or group.irrep_names[1:]
    ]
    if not irreps:
        circuits.sort(key=lambda circuit: circuit.cells)
        circuits = [circuits[k] for k in _needed(group, (x.profile(group) for x in circuits))]
    _check_width(group, sum(circuit.cells for circuit in circuits))
    return _control(group, np.dstack([circuit.weights(group) for circuit in circuits]))


def matrix_product_network(group: Any, irreps: Names = (), seed: int = 0) -> Control:
    """The paper's algorithm in a random basis. Two square neurons multiply two entries exactly.

    The logits are the sum of the characters of `irreps`: by default, the smallest that tell all
    elements apart.
    """
    group, rng, neurons = make_group(group), np.random.default_rng(seed), []
    for name in _checked(group, irreps) or _smallest_irreps(group):
        size = group.irrep(name).dimension
        basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
        rho = basis @ irrep_matrices(group, name) @ basis.T
        for (i, j, k), sign in itertools.product(np.ndindex(size, size, size), (1, -1)):
            neurons.append((rho[:, i, j], sign * rho[:, j, k], sign * rho[:, i, k]))
    return _control(group, np.transpose(neurons, (1, 2, 0)), "square")


def coset_network(group: Any, classes: Names = ()) -> Control:
    """AND gates. Each fires if a is in one coset xH and b in one coset Hy, and votes for xHy.

    `classes` names classes of subgroups H, as `subgroups(group)` does. By default they are the
    largest subgroups that tell all elements apart.
    """
    group = make_group(group)
    found = subgroups(group)
    if found is None:
        raise InputError(f"{group} has too many subgroups, or over {MAX_ORDER} elements, for this.")
    classes = _listed(classes)
    for name in classes:
        if name not in found.class_names:
            raise InputError(f"{group} has no {name}. {suggest(name, found.class_names)}")
    names = np.array(found.class_names)[found.conjugacy_class]
    chosen = np.isin(names, classes) if classes else _needed(group, found.members)
    _check_width(group, np.sum((group.order // found.members[chosen].sum(axis=1)) ** 2))
    return _control(group, np.dstack([_gates(group, x) for x in found.members[chosen]]))


def lookup_network(group: Any) -> Control:
    """A lookup table, with a neuron for each pair. No account of groups should explain it."""
    group = make_group(group)
    _check_width(group, group.order**2)
    return _control(group, _gates(group, np.arange(group.order) == group.identity))


def random_neuron_network(group: Any, irreps: Names = (), seed: int = 0) -> Control:
    """Random neurons with a fitted read-out. No account of its neurons should explain it.

    The logits are fitted to the sum of the characters of `irreps`, or by default to the table.
    """
    group, rng = make_group(group), np.random.default_rng(seed)
    n, fitted = group.order, _checked(group, irreps) or group.irrep_names[1:]
    targets = sum(map(group.projector, fitted))
    width = _RANDOM_NEURONS_PER_ELEMENT * n
    if irreps:  # a character's margin is slim, so it must be fitted almost exactly
        width = 2 * n**2
    _check_width(group, width)
    u, v = rng.normal(size=(2, n, width)).astype(np.float32)
    neurons = np.maximum(u[:, None] + v[None], 0).reshape(n * n, width)
    ridge = 1e-3 * n**2 * np.eye(width)
    wanted = np.asarray(targets, np.float32)[group.table.ravel()]
    w = np.linalg.solve(neurons.T @ neurons + ridge, neurons.T @ wanted)
    return _control(group, np.stack([u, v, w.T]))


def _listed(names: Names) -> list[str]:
    if isinstance(names, str):
        return names.split()
    return list(names)


def _checked(group: Group, irreps: Names) -> list[str]:
    names = _listed(irreps)
    if group.irreps[0] in map(group.irrep, names):
        raise InputError("The trivial irrep tells no two elements apart. Leave it out.")
    return names


def _circuit(group: Group, irrep: str, rng: np.random.Generator) -> Circuit:
    rho = irrep_matrices(group, irrep)
    x, p = unit(rng.normal(size=(2, rho.shape[1])))
    special = special_orbits(group, irrep)
    if special:
        orbit = special[0]
    elif len(x) == 2:
        orbit = ANY_PHASE
    else:
        orbit = orbit_of(rho, p)
    circuit = Circuit(irrep, orbit, orbit, x)
    return circuit._replace(output_scale=1 / circuit.profile(group).std())


def _smallest_irreps(group: Group) -> list[str]:
    irreps = sorted(group.irreps[1:], key=lambda irrep: irrep.dimension)
    return [irreps[k].name for k in _needed(group, (irrep.character for irrep in irreps))]


def _needed(group: Group, profiles: Iterable[Profile]) -> list[int]:
    """The places of some that together rule out every wrong answer. Early ones are preferred."""
    rules_out = np.array([profile < profile[group.identity] - 1e-6 for profile in profiles])
    places = list(range(len(rules_out)))
    for place in reversed(range(len(rules_out))):
        others = [x for x in places if x != place]
        if rules_out[others].any(axis=0).sum() == group.order - 1:
            places = others
    return places


def _gates(group: Group, members: np.ndarray) -> Weights:
    left, right = (table[:, members].min(axis=1) for table in (group.table, group.table.T))
    x, y = (np.ravel(each) for each in np.meshgrid(np.unique(left), np.unique(right)))
    # c is in xHy if x^-1 c y^-1 is in H.
    between = group.table[group.table[group.inverse[x]].T, group.inverse[y]]
    return np.stack([(left[:, None] == x) - 0.5, (right[:, None] == y) - 0.5, members[between]])


def _check_width(group: Group, neurons: int) -> None:
    if neurons > MAX_WIDTH:
        raise InputError(
            f"On {group} this network needs {neurons:,} neurons, and a task may have "
            f"{MAX_WIDTH:,}. Use a smaller group."
        )


def _control(group: Group, weights: Weights, activation: str = "relu") -> Control:
    """Its read-out is scaled so that the answers for the first a have the usual margin."""
    task, params = network_of(GroupTask(group, train_frac=1, activation=activation), weights)
    logits = np.sort(task.run_with_hooks(params, 0, np.arange(group.order)), axis=1)
    margin = np.mean(logits[:, -1] - logits[:, -2])
    scale = _MARGIN / max(margin, 1e-3 * logits.std())
    return task, params | {"W_U": np.float32(scale) * params["W_U"]}
