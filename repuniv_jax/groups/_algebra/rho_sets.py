"""Rho-set circuits (Wu, Jaburi, Drori and Gross, arXiv 2410.07476).

A circuit has an irrep rho, a unit vector x, and two orbits P and Q of unit vectors. It has a neuron
for each p in P and q in Q, whose inputs and output are

    u(a) = p' rho(a) x        v(b) = -x' rho(b) q        w(c) = -p' rho(c) q
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.subgroups import subgroups
from repuniv_jax.study import ratio

Weights = Float[np.ndarray, "3 n neurons"]
"""Each neuron's u, v and w."""
Vectors = Float[np.ndarray, "vectors d"]

_SAME = 1 - 1e-9
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * ndtr(x),
    "square": np.square,
}


class Orbit(NamedTuple):
    subgroup: str | None  # the class of those that fix its points
    points: Vectors

    @property
    def is_symmetric(self) -> bool:
        """Whether it holds the opposite of each point."""
        return bool(np.min(self.points @ self.points[0]) < -_SAME)


_ANGLES = np.linspace(0, 2 * np.pi, 8, endpoint=False)
ANY_PHASE = Orbit(None, np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1))
"""It stands for the whole circle: more points would change a circuit's logits by about 1%."""


class Circuit(NamedTuple):
    """A full grid of neurons, which all have one size."""

    irrep: str
    P: Orbit
    Q: Orbit
    x: Float[np.ndarray, "d"]
    input_scale: float = 1.0
    output_scale: float = 1.0  # of all its neurons together

    @property
    def cells(self) -> int:
        return len(self.P.points) * len(self.Q.points)

    def weights(self, group: Group) -> Weights:
        p = np.repeat(self.P.points, len(self.Q.points), axis=0)
        q = np.tile(self.Q.points, (len(self.P.points), 1))
        scales = np.array([self.input_scale, self.input_scale, self.output_scale / self.cells])
        return scales[:, None, None] * neurons_at(irrep_matrices(group, self.irrep), p, self.x, q)

    def profile(self, group: Group, activation: str = "relu") -> Float[np.ndarray, "n"]:
        """Its logits depend only on `a^-1 c b^-1`. These are they, by that element."""
        P, Q = self.P.points, self.Q.points
        fired = _ACTIVATIONS[activation](
            self.input_scale * np.subtract.outer(P @ self.x, Q @ self.x)
        )
        block = -self.output_scale / self.cells * P.T @ fired @ Q
        return np.tensordot(irrep_matrices(group, self.irrep), block)


def neurons_at(
    rho: Float[np.ndarray, "n d d"], p: Vectors, x: Float[np.ndarray, "d"], q: Vectors
) -> Weights:
    return np.stack([rho @ x @ p.T, -x @ rho @ q.T, -np.sum(p.T * (rho @ q.T), axis=1)])


@functools.lru_cache(maxsize=256)
def special_orbits(group: Group, irrep: str) -> list[Orbit]:
    """The orbit of each direction that is the only one some subgroup fixes, the smallest first.

    The group alone gives these, so a circuit on them has no real number but x and its size.
    """
    rho, found, orbits = irrep_matrices(group, irrep), subgroups(group), list[Orbit]()
    if found is None:
        return orbits
    for index, name in enumerate(found.class_names):
        members = found.members[np.argmax(found.conjugacy_class == index)]
        is_fixed, directions = np.linalg.eigh(rho[members].mean(axis=0))
        if np.sum(is_fixed > 0.5) != 1:
            continue
        for p in (directions[:, -1], -directions[:, -1]):
            if not any(np.max(orbit.points @ p) > _SAME for orbit in orbits):
                orbits.append(orbit_of(rho, p, name))
    return orbits


def orbit_of(rho: Float[np.ndarray, "n d d"], p: np.ndarray, subgroup: str | None = None) -> Orbit:
    points = rho @ p
    is_first = np.argmax(points @ points.T > _SAME, axis=1) == np.arange(len(points))
    return Orbit(subgroup, points[is_first])


def unit(vectors: np.ndarray) -> np.ndarray:
    return ratio(vectors, np.linalg.norm(vectors, axis=-1, keepdims=True))
