"""A finite group, given by its multiplication table."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from repuniv_jax.groups._algebra.characters import (
    conjugacy_classes,
    element_orders,
    identity_of,
    inverses,
    real_characters,
)
from repuniv_jax.groups._algebra.names import name_irreps
from repuniv_jax.study import InputError, suggest


@dataclass(frozen=True, eq=False)
class Irrep:
    """A real irreducible representation: a complex irrep and its conjugate count as one.

    Attributes:
        degree: the degree of its complex constituent.
        indicator: that constituent's Frobenius-Schur indicator: 1 real, 0 complex,
            -1 quaternionic.
        character: the trace of its real matrix at each element.
        name: Such as `sign`, or a partition.
    """

    name: str
    degree: int
    indicator: int
    character: Float[np.ndarray, "n"]

    @property
    def dimension(self) -> int:
        """The size of its real matrices."""
        if self.indicator == 1:
            return self.degree
        return 2 * self.degree

    @property
    def rank(self) -> int:
        """The dimension of the span of its matrix entries, as functions on the group."""
        if self.indicator == 0:
            return 2 * self.degree**2
        return self.degree**2


class Group:
    """A finite group, as `make_group` returns it. `table[a, b]` is the index of `ab`.

    Groups are hashable, and equal when their names and tables are.

    Attributes:
        name: What to call it.
        table: The multiplication table, which is taken on trust. `make_group` checks one.
        built_in: Whether the name alone rebuilds the table.
    """

    def __init__(self, name: str, table: Int[np.ndarray, "n n"], *, built_in: bool = False) -> None:
        self.name = name
        self.table = np.array(table, dtype=np.int32, order="C")
        self.table.flags.writeable = False
        self.built_in = built_in  # its name alone rebuilds its table
        self.fingerprint = hashlib.sha256(self.table.data).hexdigest()

    def __eq__(self, other: object) -> bool:
        same_table = isinstance(other, Group) and self.fingerprint == other.fingerprint
        return same_table and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<Group {self.name} of order {self.order}>"

    def copy_to_keep(self) -> tuple[str, Int[np.ndarray, "n n"]] | None:
        """A file's name and the table for a sweep folder to keep, or None if the name is enough."""
        if self.built_in:
            return None
        safe_name = re.sub(r"[^\w.+() -]", "_", self.name)
        return f"{self.fingerprint[:12]}/{safe_name}.npy", self.table.astype(np.int16)

    @property
    def order(self) -> int:
        return len(self.table)

    @cached_property
    def identity(self) -> int:
        return identity_of(self.table)

    @cached_property
    def inverse(self) -> Int[np.ndarray, "n"]:
        return inverses(self.table)

    @cached_property
    def element_orders(self) -> Int[np.ndarray, "n"]:
        return element_orders(self.table)

    @cached_property
    def classes(self) -> Int[np.ndarray, "n"]:
        """For each element, the lowest element of its conjugacy class."""
        return conjugacy_classes(self.table)

    @cached_property
    def irreps(self) -> tuple[Irrep, ...]:
        """All real irreps, `trivial` first. This is the order of every irrep axis."""
        characters, degrees, indicators = real_characters(self.table)
        return tuple(
            Irrep(name, int(degrees[row]), int(indicators[row]), characters[row])
            for row, name in name_irreps(self.table, characters, self.name).items()
        )

    @property
    def irrep_names(self) -> list[str]:
        return [irrep.name for irrep in self.irreps]

    def irrep(self, name: str) -> Irrep:
        """Look up one of `irrep_names`. An unknown name raises an `InputError` with the nearest."""
        if name not in self.irrep_names:
            raise InputError(f"{self} has no irrep '{name}'. {suggest(name, self.irrep_names)}")
        return self.irreps[self.irrep_names.index(name)]

    def projector(self, name: str) -> Float[np.ndarray, "n n"]:
        """The orthogonal projector onto the span of an irrep's matrix entries.

        It acts on functions of the group's elements.
        """
        irrep = self.irrep(name)
        scale = irrep.rank / (irrep.dimension * self.order)
        return scale * irrep.character[self.table[:, self.inverse]]

    @cached_property
    def fourier_basis(self) -> Float[np.ndarray, "n n"]:
        """Orthonormal columns that span each irrep's projector in turn, `rank` of them each."""
        # One symmetric matrix whose eigenvalue on the k-th projector's range is k.
        kernel = sum(
            k * irrep.character * irrep.rank / irrep.dimension
            for k, irrep in enumerate(self.irreps)
        )
        return np.linalg.eigh(np.asarray(kernel)[self.table[:, self.inverse]] / self.order)[1]
