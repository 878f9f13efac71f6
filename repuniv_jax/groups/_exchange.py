"""Networks trained elsewhere: `.npz` files, and the paper's released run folders."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from sympy.combinatorics import AlternatingGroup, Permutation, PermutationGroup, SymmetricGroup

from repuniv_jax.groups._algebra.characters import Table
from repuniv_jax.groups._algebra.families import permutation_table
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import Data, InputError, Params, read_arrays, read_text, shorten

Arrays = dict[str, np.ndarray]

_SHAPES: dict[str, dict[str, tuple[str, ...]]] = {
    "mlp": {
        "W_a": ("n", "d_embed"),
        "W_b": ("n", "d_embed"),
        "W_in": ("2*d_embed", "d_hidden"),
        "W_U": ("d_hidden", "n"),
    },
    "transformer": {
        "W_E": ("n+1", "d_model"),
        "W_pos": ("3", "d_model"),
        **dict.fromkeys(("W_Q", "W_K", "W_V"), ("n_heads", "d_model", "d_head")),
        "W_O": ("n_heads", "d_head", "d_model"),
        "W_in": ("d_model", "d_mlp"),
        "W_out": ("d_mlp", "d_model"),
        "W_U": ("d_model", "n"),
    },
}
_RELEASED_NAMES = {"W_x": "W_a", "W_y": "W_b", "W": "W_in"}


class Network(NamedTuple):
    """A network that was trained elsewhere.

    Attributes:
        task: The settings that its shapes imply.
        params: Its weights.
        data: Its split.
    """

    task: GroupTask
    params: Params
    data: Data


def read_network(path: Path | str) -> Network:
    """Read an `.npz`, or a folder with the authors' `cfg.json` and `model.pt`.

    Args:
        path: The file or the folder.

    Returns:
        The network.
    """
    path = Path(path)
    arrays = _released_arrays(path) if path.is_dir() else read_arrays(path)
    try:
        return _network(arrays)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_if_network(path: Path) -> Network | None:
    """`read_network`, but None for a folder that holds no network."""
    holds_one = path.is_file() or any((path / name).exists() for name in ("cfg.json", "model.pt"))
    return read_network(path) if holds_one else None


def exported_arrays(task: GroupTask, params: Params, data: Data) -> Arrays:
    arrays = {
        "table": task.group.table.astype(np.int16),
        "train_mask": data["train_mask"],
        **params,
    }
    return (
        arrays if task.activation == "relu" else arrays | {"activation": np.array(task.activation)}
    )


def _network(arrays: Arrays) -> Network:
    model = "transformer" if "W_E" in arrays else "mlp"
    needed = ["table", "train_mask", *_SHAPES[model]]
    if missing := [name for name in needed if name not in arrays]:
        raise InputError(f"it lacks {', '.join(missing)}. Save the arrays {', '.join(needed)}.")
    for name in arrays:
        if name.startswith("b_") and np.any(arrays[name]):
            raise InputError(f"it has a bias, {name}. Only networks without biases can be read.")
    group, mask = make_group(arrays["table"]), arrays["train_mask"]
    if mask.shape != group.table.shape or not np.isin(mask, (0, 1)).all():
        raise InputError(f"train_mask must be a {group.order} x {group.order} array of booleans.")
    task = GroupTask(
        group=group,
        model=model,
        train_frac=np.count_nonzero(mask) / mask.size,
        activation=str(arrays.get("activation", "relu")),
        **_widths(arrays, _SHAPES[model], group.order),
    )
    params = {name: arrays[name].astype(np.float32) for name in _SHAPES[model]}
    return Network(task, params, task.data_for(jnp.asarray(mask, dtype=bool)))


def _widths(arrays: Arrays, shapes: dict[str, Any], order: int) -> dict[str, Any]:
    """The widths that the weights' shapes imply, if they agree."""
    sizes = {"n": order, "n+1": order + 1, "3": 3}
    for name, axes in shapes.items():
        weight = arrays[name]
        sizes = dict(zip(axes, weight.shape, strict=False)) | sizes
        if "d_embed" in sizes:
            sizes["2*d_embed"] = 2 * sizes["d_embed"]
        if weight.dtype.kind not in "fiu" or weight.shape != tuple(map(sizes.get, axes)):
            wanted = ", ".join(f"{axis}={sizes.get(axis, '?')}" for axis in axes)
            raise InputError(
                f"{name} is {weight.dtype} of shape {weight.shape}. Save it as numbers of shape "
                f"({wanted})."
            )
    return {name: size for name, size in sizes.items() if name.startswith(("d_", "n_"))}


def _released_arrays(folder: Path) -> Arrays:
    try:
        config = json.loads(read_text(folder / "cfg.json", max_megabytes=1))
        table = _released_table(config["group"], int(config["group_parameter"]))
        seed, train_frac = int(config["seed"]), float(config["frac_train"])
        n_train = int(train_frac * table.size)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{folder / 'cfg.json'} is not as released ({shorten(repr(error))}). It needs group, "
            "group_parameter, frac_train and seed."
        ) from None
    try:
        import torch
    except ImportError:
        raise InputError(
            "Reading model.pt needs PyTorch. Install the torch extra: pip install '.[torch]'."
        ) from None
    try:
        state = torch.load(folder / "model.pt", map_location="cpu", weights_only=True)
        weights = {key.split(".")[-1]: x.detach().float().numpy() for key, x in state.items()}
        shuffled = torch.randperm(table.size, generator=torch.Generator().manual_seed(seed))
    except Exception as error:  # torch raises many kinds for a bad file
        raise InputError(
            f"{folder / 'model.pt'} cannot be read as weights alone ({type(error).__name__}). "
            "Save it with torch.save(model.state_dict(), ...)."
        ) from None
    mask = np.isin(np.arange(table.size), shuffled[:n_train].numpy()).reshape(table.shape)
    renamed = {_RELEASED_NAMES.get(name, name): weight for name, weight in weights.items()}
    return renamed | {"table": table, "train_mask": mask}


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
