"""Networks trained elsewhere: `.npz` files, and the paper's released run folders."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._released_folders import Arrays, released_arrays
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import Data, InputError, Params, read_arrays, shorten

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
_WEIGHT_NAMES = {name for shapes in _SHAPES.values() for name in shapes}
_BIAS = re.compile(r"(.*\.)?(b|bias|b_\w+)")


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
    arrays = released_arrays(path, _WEIGHT_NAMES) if path.is_dir() else read_arrays(path)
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
        "group": np.array(task.group.name),
        "table": task.group.table.astype(np.int16),
        "train_mask": data["train_mask"],
        **params,
    }
    return (
        arrays if task.activation == "relu" else arrays | {"activation": np.array(task.activation)}
    )


def _network(arrays: Arrays) -> Network:
    model = "transformer" if "W_E" in arrays else "mlp"
    _check_names(arrays, model)
    group, mask = _group(arrays), arrays["train_mask"]
    if mask.shape != group.table.shape or not np.isin(mask, (0, 1)).all():
        raise InputError(f"train_mask must be a {group.order} x {group.order} array of booleans.")
    if mask.all() or not mask.any():
        raise InputError(
            f"its train_mask marks {'every' if mask.all() else 'no'} pair as trained on. Only "
            "networks with both training and test pairs can be analysed."
        )
    task = GroupTask(
        group=group,
        model=model,
        train_frac=np.count_nonzero(mask) / mask.size,
        activation=str(arrays.get("activation", "relu")),
        **_widths(arrays, _SHAPES[model], group.order),
    )
    params = {name: arrays[name].astype(np.float32) for name in _SHAPES[model]}
    return Network(task, params, task.data_for(jnp.asarray(mask, dtype=bool)))


def _group(arrays: Arrays) -> Group:
    """The table decides which group it is. The name is only what to call it, and never a path."""
    if "group" not in arrays:
        return make_group(arrays["table"])
    name = arrays["group"]
    if name.dtype.kind != "U" or name.size != 1 or not name.item().strip():
        raise InputError("group must be the group's name, as text. Correct it, or leave it out.")
    return make_group(arrays["table"], name=shorten(name.item().strip()))


def _check_names(arrays: Arrays, model: str) -> None:
    """Every array must be used, or the analysis would be of another network."""
    if any(name.endswith("data.pkl") for name in arrays):
        raise InputError(
            "it is a PyTorch file, which names neither its group nor its split. Give a folder "
            "that holds it as model.pt, beside a cfg.json with group, group_parameter, frac_train "
            "and seed."
        )
    needed = ["table", "train_mask", *_SHAPES[model]]
    missing = [name for name in needed if name not in arrays]
    unused = [
        name
        for name, array in arrays.items()
        if name not in (*needed, "activation", "group") and not _is_zero_bias(name, array)
    ]
    named = shorten(", ".join(unused), 300)
    if missing == ["train_mask"]:
        raise InputError(
            "it lacks train_mask, and only networks with a known split can be analysed. Save the "
            "training pairs under that name, as n x n booleans."
        )
    if missing:
        instead = f", and has {named} instead" if named else ""
        raise InputError(
            f"it lacks {', '.join(missing)}{instead}. Save the arrays {', '.join(needed)}."
        )
    if unused:
        raise InputError(
            f"it holds {named}, which would go unused. Only a one-layer {model} without biases or "
            "normalisation can be analysed. If that is what this is, save it without them."
        )


def _is_zero_bias(name: str, array: np.ndarray) -> bool:
    return bool(_BIAS.fullmatch(name)) and array.dtype.kind in "fiub" and not array.any()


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
