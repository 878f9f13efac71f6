"""Which pairs are held out: a user's own mask, or whole rows or cosets. None of it needs jax."""

import hashlib
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.study import InputError, read_arrays


@dataclass(frozen=True)
class TrainMask:
    """The pairs to train on. Masks with the same cells are equal, whatever their names."""

    digest: str
    name: str = field(compare=False)
    cells: Bool[np.ndarray, "n n"] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.name

    def copy_to_keep(self) -> tuple[str, np.ndarray]:
        return f"{self.digest}/{self.name}.npy", self.cells


def make_train_mask(value: Any) -> TrainMask:
    """From an array, or from the path of an `.npy` file."""
    if isinstance(value, TrainMask):
        return value
    name = None
    if isinstance(value, str | Path):
        path = Path(os.path.expanduser(value))  # noqa: PTH111 (it never raises)
        saved = read_arrays(path)
        name = re.sub(r"[^\w.+() -]", "_", path.stem)
        value = saved.get("train_mask", saved.get(""))
    cells = np.asarray(value, dtype=object)
    if cells.ndim != 2 or len(cells) != cells.shape[1] or not np.isin(cells, (0, 1)).all():
        raise InputError(
            "give a square array of booleans, which is true at row a and column b if that pair is "
            "trained on. Save one with numpy.save."
        )
    cells = cells.astype(bool)
    digest = hashlib.sha256(cells.tobytes()).hexdigest()[:12]
    return TrainMask(digest, name or f"mask-{digest[:6]}", cells)


def blocks(group: Group, split: str) -> Int[np.ndarray, "n n"]:
    """Each pair's block, numbered from 0. Blocks are of one size, and are held out whole."""
    a, b = np.divmod(np.arange(group.order**2).reshape(group.table.shape), group.order)
    if split == "random":
        return a * group.order + b
    if split == "rows":
        return a
    coset = np.unique(group.table[:, coset_subgroup(group)].min(axis=1), return_inverse=True)[1]
    return coset[a] * (coset.max() + 1) + coset[b]


def block_size(group: Group, split: str) -> int:
    if split == "cosets":
        return len(coset_subgroup(group)) ** 2
    if split == "rows":
        return group.order
    return 1


def coset_subgroup(group: Group) -> list[int]:
    """The powers of the first element whose order is nearest to the cube root of the group's.

    That makes a block much larger than a pair, and still leaves many blocks to choose from.
    """
    orders = group.element_orders
    proper = np.flatnonzero((orders > 1) & (orders < group.order))
    if not proper.size:
        raise InputError(f"{group} has no subgroup whose cosets could be held out. Use split=rows.")
    generator = proper[np.abs(np.log(orders[proper]) - math.log(group.order) / 3).argmin()]
    powers = [group.identity]
    while len(powers) < orders[generator]:
        powers.append(int(group.table[powers[-1], generator]))
    return sorted(powers)
