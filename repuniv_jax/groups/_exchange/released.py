"""Run folders as the paper's authors released them: `cfg.json` and PyTorch's `model.pt`."""

import json
from pathlib import Path

import numpy as np

from repuniv_jax.groups._algebra.characters import Table
from repuniv_jax.groups._algebra.families import permutation_table
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._exchange.layouts import Arrays
from repuniv_jax.study import InputError, read_text, read_weights, shorten


def released_arrays(folder: Path) -> Arrays:
    """A run folder's weights, with the table and the split that its config implies."""
    table, seed, n_train = _read_config(folder / "cfg.json")
    weights = read_weights(folder / "model.pt")
    import torch

    shuffled = torch.randperm(table.size, generator=torch.Generator().manual_seed(seed))
    mask = np.isin(np.arange(table.size), shuffled[:n_train].numpy()).reshape(table.shape)
    described = {"table": table, "train_mask": mask}
    for name, array in described.items():
        if not np.array_equal(weights.get(name, array), array):
            raise InputError(f"{folder}: cfg.json and model.pt differ in {name}. Keep one.")
    return weights | described


def _read_config(path: Path) -> tuple[Table, int, int]:
    """The table, the seed of the split, and the number of training pairs."""
    try:
        config = json.loads(read_text(path, max_megabytes=1))
        table = _released_table(config["group"], int(config["group_parameter"]))
        seed, n_train = int(config["seed"]), int(float(config["frac_train"]) * table.size)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"seed {seed} is out of range")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{path} is not as released ({shorten(repr(error))}). It needs group, "
            "group_parameter, frac_train and seed."
        ) from None
    if not 0 < n_train <= table.size:
        raise InputError(
            f"{path}: frac_train={config['frac_train']} is no share of the pairs. Give the "
            "share that was trained on, above 0 and at most 1."
        )
    return table, seed, n_train


def _released_table(family: str, size: int) -> Table:
    """The authors' element order: ours for Cn and Dn, and sympy's for permutations."""
    if family not in ("CyclicGroup", "DihedralGroup", "SymmetricGroup", "AlternatingGroup"):
        raise ValueError(f"unknown group {family}")
    ours = make_group(f"{family[0]}{size}")
    if family in ("CyclicGroup", "DihedralGroup"):
        return ours.table
    # It is slow to import, and only these two families need it.
    from sympy.combinatorics import AlternatingGroup, Permutation, PermutationGroup, SymmetricGroup

    if ours.name == "A5":  # the order depends on the generators, and these give theirs
        theirs = PermutationGroup(Permutation(0, 1, 2, 3, 4), Permutation(1, 2)(3, 4))
    elif family == "SymmetricGroup":
        theirs = SymmetricGroup(size)
    else:
        theirs = AlternatingGroup(size)
    return permutation_table(np.array(list(theirs.generate(af=True))))
