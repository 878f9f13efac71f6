"""Run folders as the paper's authors released them: `cfg.json` and PyTorch's `model.pt`."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sympy.combinatorics import AlternatingGroup, Permutation, PermutationGroup, SymmetricGroup

from repuniv_jax.groups._algebra.characters import Table
from repuniv_jax.groups._algebra.families import permutation_table
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.study import InputError, read_text, shorten

Arrays = dict[str, np.ndarray]

_OUR_NAMES = {"W_x": "W_a", "W_y": "W_b", "W": "W_in"}
_WRAPPERS = ("model", "state_dict", "model_state_dict")
_TRAINING_STATE = re.compile(r"optimi[sz]er|scheduler|epoch|step|loss|acc")


def released_arrays(folder: Path, weight_names: Collection[str]) -> Arrays:
    """A run folder's contents, as an `.npz` would hold them.

    Args:
        folder: The folder.
        weight_names: Our names for weights. Arrays that are none of these keep their full names.

    Returns:
        The table, the split, and every array that has a say in what the network computes.
    """
    table, seed, n_train, activation = _read_config(folder / "cfg.json")
    weights = _renamed(_read_state_dict(folder / "model.pt"), weight_names)
    import torch

    shuffled = torch.randperm(table.size, generator=torch.Generator().manual_seed(seed))
    mask = np.isin(np.arange(table.size), shuffled[:n_train].numpy()).reshape(table.shape)
    described = {"table": table, "train_mask": mask, "activation": np.array(activation)}
    for name, array in described.items():
        if not np.array_equal(weights.get(name, array), array):
            raise InputError(f"{folder}: cfg.json and model.pt differ in {name}. Keep one.")
    return weights | described


def _read_config(path: Path) -> tuple[Table, int, int, str]:
    """The table, the seed of the split, the number of training pairs, and the activation."""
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
    if not 0 < n_train < table.size:
        raise InputError(
            f"{path}: frac_train={config['frac_train']} leaves no pairs to train on or none to "
            "test on, and the analysis needs both. Give the share that was trained on."
        )
    return table, seed, n_train, str(config.get("activation", config.get("act_fn", "relu")))


def _released_table(family: str, size: int) -> Table:
    """The authors' element order: ours for Cn and Dn, and sympy's for permutations."""
    if family not in ("CyclicGroup", "DihedralGroup", "SymmetricGroup", "AlternatingGroup"):
        raise ValueError(f"unknown group {family}")
    ours = make_group(f"{family[0]}{size}")
    if family in ("CyclicGroup", "DihedralGroup"):
        return ours.table
    if ours.name == "A5":  # the order depends on the generators, and these give theirs
        theirs = PermutationGroup(Permutation(0, 1, 2, 3, 4), Permutation(1, 2)(3, 4))
    else:
        theirs = SymmetricGroup(size) if family == "SymmetricGroup" else AlternatingGroup(size)
    return permutation_table(np.array(list(theirs.generate(af=True))))


def _read_state_dict(path: Path) -> Arrays:
    _check_is_fetched(path)
    try:
        import torch
    except ImportError:
        raise InputError(
            "Reading model.pt needs PyTorch. Install the torch extra: pip install '.[torch]'."
        ) from None
    try:
        state = _unwrapped(torch.load(path, map_location="cpu", weights_only=True))
        if others := [str(key) for key, x in state.items() if not isinstance(x, torch.Tensor)]:
            raise InputError(
                f"{path} holds {shorten(', '.join(others))} beside the weights, which would go "
                "unused. Save it with torch.save(model.state_dict(), ...)."
            )
        return {str(key): x.detach().float().numpy() for key, x in state.items()}
    except InputError:
        raise
    except Exception as error:  # torch raises many kinds for a bad file
        raise InputError(
            f"{path} cannot be read as weights alone ({type(error).__name__}). Save it with "
            "torch.save(model.state_dict(), ...)."
        ) from None


def _check_is_fetched(path: Path) -> None:
    try:
        with path.open("rb") as file:
            is_pointer = file.readline(100).startswith(b"version https://git-lfs.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if is_pointer:
        raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull` to fetch the file.")


def _unwrapped(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """A checkpoint holds the state dict under a key, beside the state of training."""
    for wrapper in _WRAPPERS:
        if isinstance(state := saved.get(wrapper), Mapping):
            beside = [key for key in saved if key != wrapper and not _TRAINING_STATE.search(key)]
            return {**state, **{f"{key} (outside '{wrapper}')": saved[key] for key in beside}}
    return saved


def _renamed(state: Arrays, weight_names: Collection[str]) -> Arrays:
    """Each weight under our name for it. A second one of that name keeps its own."""
    ours: Arrays = {}
    others: Arrays = {}
    for key, array in state.items():
        last = key.rpartition(".")[2]
        name = _OUR_NAMES.get(last, last)
        if name in weight_names and name not in ours and not re.search(r"blocks\.[1-9]", key):
            ours[name] = array
        else:
            others[f"a second {key}" if key in weight_names else key] = array
    return ours | {key: x for key, x in others.items() if not _is_implied(key, x, ours)}


def _is_implied(key: str, array: np.ndarray, weights: Arrays) -> bool:
    """Whether an array of the authors' transformer only repeats what ours does anyway."""
    match key.rpartition(".")[2]:
        case "x_embed" | "y_embed":
            return "W_E" in weights and np.array_equal(array, weights["W_E"], equal_nan=True)
        case "mask":
            return array.ndim == 2 and np.array_equal(array, np.tri(len(array)))
        case "IGNORE":  # the score of a masked position
            return True
    return False
