"""Networks trained elsewhere: from a file of weights, or known only by what they compute."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._exchange import configs
from repuniv_jax.groups._exchange.activation import with_its_activation
from repuniv_jax.groups._exchange.layouts import (
    Arrays,
    architecture_of,
    as_weights_of,
    in_our_layout,
)
from repuniv_jax.groups._exchange.released import released_arrays
from repuniv_jax.groups._model.editing import boosted
from repuniv_jax.groups._model.weights import neutral_value, norm_shapes
from repuniv_jax.groups._settings import ReadingOptions
from repuniv_jax.groups._splits import make_train_mask
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import (
    Data,
    InputError,
    Params,
    read_arrays,
    read_weights,
    shorten,
)

_WORDS = ("operation", "activation", "norm", "embedding")
_DESCRIBING = ("group", "table", "train_mask", "train_indices", "test_indices")
_PAIRS_AT_ONCE = 4096


class Network(NamedTuple):
    """A network that was trained elsewhere.

    Attributes:
        task: The settings that its file implies.
        params: Its weights.
        data: Its split. If that is not known, no pair is marked as trained on.
    """

    task: GroupTask
    params: Params
    data: Data


def read_network(path: Path | str, **options: Any) -> Network:
    """Read a network's weights, or only its logits. docs/networks.md has the layouts.

    Args:
        path: An `.npz`, `.pt`, `.pth` or `.safetensors` file, or a folder with the paper's
            authors' `cfg.json` and `model.pt`.
        **options: What the file does not say: `group`, `train_mask` (the path of an `.npy`),
            `operation`, `activation`, `norm` or `embedding`.
    """
    path, given = Path(path), ReadingOptions(**options)
    arrays = released_arrays(path) if path.is_dir() else read_weights(path)
    try:
        return _network_in(arrays, given, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def record(
    function: Callable[[np.ndarray, np.ndarray], Any],
    *,
    group: Any,
    train_mask: Any = None,
    operation: str = "product",
) -> Network:
    """Run a network on every pair of elements, and return what `run_analysis` takes.

    Args:
        function: From two NumPy arrays of elements, a and b, to their logits. It may return
            `(logits, neurons)`. Both have a row for each pair, and may be NumPy's, JAX's or
            PyTorch's. It is called on a few thousand pairs at a time.
        group: Whatever `make_group` takes. Its elements must be numbered as the network's are.
        train_mask: An n x n array, or an `.npy` file, that is true for the pairs it was trained on.
            Without it, the report cannot say that the network generalises.
        operation: `product`, or `quotient` if it computes `a b^-1`.

    Example:
        >>> network = record(lambda a, b: np.eye(5)[(a + b) % 5], group="C5")
        >>> network.params["logits"].shape
        (5, 5, 5)
    """
    group = make_group(group)
    n, batches = group.order, []
    for first in range(0, n * n, _PAIRS_AT_ONCE):
        a, b = np.divmod(np.arange(first, min(first + _PAIRS_AT_ONCE, n * n)), n)
        returned = function(a, b)
        if not isinstance(returned, tuple):
            returned = (returned,)
        parts = [_as_array(x) for x in returned]
        is_whole = len(parts) in (1, 2) and all(x.ndim == 2 and len(x) == len(a) for x in parts)
        if not is_whole or parts[0].shape[1] != n:
            raise InputError(
                f"For {len(a)} pairs the function gave {', '.join(str(x.shape) for x in parts)}. "
                f"Return logits of shape ({len(a)}, {n}), or (logits, neurons) with a row of each "
                "for every pair. From a transformer, take the last position."
            )
        batches.append(parts)
    tables = (np.concatenate(parts).reshape(n, n, -1) for parts in zip(*batches, strict=True))
    arrays = dict(zip(("logits", "neurons"), tables, strict=False))
    if train_mask is not None:
        arrays["train_mask"] = make_train_mask(train_mask).cells
    return _network_in(arrays, ReadingOptions(group=group, operation=operation))


def read_if_network(path: Path, **options: Any) -> Network | None:
    """`read_network`, but None for a folder that holds no network."""
    if path.is_file() or any((path / name).exists() for name in ("cfg.json", "model.pt")):
        return read_network(path, **options)
    return None


def starting_weights(task: GroupTask, arrays: Arrays) -> Params:
    """For `init=`. The activation and the operation may differ from those that it learned with."""
    if "table" in arrays:
        _group(arrays, task.group)
    advice = "Give the settings that go with these weights."
    weights = as_weights_of(task, *_weights(arrays, task.group), advice)
    weights = boosted(task, configs.honoured(task, weights, arrays))
    if arrays.keys() & {"train_mask", "train_indices"}:
        return weights | {"train_mask": _train_mask(arrays, None, task.group)}
    return weights


def _network_in(arrays: Arrays, given: ReadingOptions, path: Path | None = None) -> Network:
    group, from_table = _group(arrays, given.group)
    weights, keys = _weights(arrays, group)
    mask = _train_mask(arrays, given.train_mask, group)
    settings = _agreed(
        architecture_of(weights),
        from_table,
        *configs.settings_in(arrays, group),
        {name: getattr(given, name) for name in _WORDS if getattr(given, name)},
    )
    task = GroupTask(group=group, train_frac=mask.mean() or 1, **settings)
    if not any(name.startswith("ln") for name in weights):  # folded into the other weights
        weights |= {k: np.full(shape, neutral_value(k)) for k, shape in norm_shapes(task).items()}
    params = configs.honoured(task, as_weights_of(task, weights, keys), arrays)
    if path and task.has_known_weights and "activation" not in settings:
        task = with_its_activation(task, params, mask, path, arrays)
    # Where the split is not known, the measures that need training pairs take all pairs.
    data = task.data_for(jnp.asarray(mask | ~mask.any())) | {"train_mask": jnp.asarray(mask)}
    return Network(task, params, data)


def _weights(arrays: Arrays, group: Group) -> tuple[Arrays, dict[str, str]]:
    rest = {
        name: array
        for name, array in arrays.items()
        if name not in _DESCRIBING and not configs.is_config(name, arrays)
    }
    return in_our_layout(rest, group.order)


def _agreed(*sources: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for source in sources:
        for name, value in source.items():
            if settings.setdefault(name, value) != value:
                raise InputError(
                    f"it has {name}={settings[name]}, but is also said to have {name}={value}. "
                    "Leave out the one that is wrong."
                )
    return settings


def _group(arrays: Arrays, given: Group | None) -> tuple[Group, dict[str, str]]:
    """The table decides which group it is. A name is only what to call it, and never a path."""
    if "table" not in arrays:
        if given is None:
            raise InputError(
                "it has no table, so its group is not known. Name that, as in group=C113."
            )
        return given, {}
    table, implied = arrays["table"], {}
    product = _product_behind_quotient(table)
    if product is not None:
        table, implied = product, {"operation": "quotient"}
    group = make_group(table, name=_name_of_group(arrays))
    if given and not np.array_equal(given.table, group.table):
        raise InputError(
            f"its table is that of {group}, and differs from that of group={given}. Give the "
            "group that it learned, with its elements in the same order."
        )
    return given or group, implied


def _name_of_group(arrays: Arrays) -> str | None:
    name = arrays.get("group", arrays.get("config.saved.group"))
    if name is None:
        return None
    if name.dtype.kind != "U" or name.size != 1 or not name.item().strip():
        raise InputError("group must be the group's name, as text. Correct it, or leave it out.")
    return shorten(name.item().strip())


def _product_behind_quotient(table: np.ndarray) -> Int[np.ndarray, "n n"] | None:
    """For a table of `a b^-1`. Its diagonal is the identity, whose row holds the inverses."""
    is_square = table.ndim == 2 and len(table) == table.shape[1] > 0
    if not is_square or not np.isin(table, np.arange(len(table))).all():
        return None
    table = table.astype(int)
    product = table[:, table[table[0, 0]]]
    if (np.diagonal(table) == table[0, 0]).all() and (product != table).any():
        return product
    return None


def _train_mask(arrays: Arrays, file: str | None, group: Group) -> Bool[np.ndarray, "n n"]:
    masks = []
    if "train_mask" in arrays:
        masks.append(arrays["train_mask"])
    if "train_indices" in arrays:
        masks.append(_mask_of(arrays["train_indices"], group.order))
    if file:
        saved = read_arrays(Path(os.path.expanduser(file)))  # noqa: PTH111 (it never raises)
        masks.append(saved.get("train_mask", saved.get("", np.empty(0))))
    if any(mask.shape != group.table.shape or not np.isin(mask, (0, 1)).all() for mask in masks):
        raise InputError(f"train_mask must be a {group.order} x {group.order} array of booleans.")
    if not all(np.array_equal(masks[0], mask) for mask in masks):
        other = file or "its train_indices"
        raise InputError(f"its own train_mask differs from {other}. Leave one of them out.")
    if not masks:
        return np.zeros(group.table.shape, bool)
    return masks[0].astype(bool)


def _mask_of(indices: np.ndarray, n: int) -> Bool[np.ndarray, "n n"]:
    """Each pair is `a * n + b`, or a row that begins with a and b."""
    if indices.ndim == 2 and indices.shape[1] >= 2:
        numbers, limit, place_values = indices[:, :2], n, [n, 1]
    else:
        numbers, limit, place_values = indices[..., None], n * n, [1]
    is_listed = numbers.dtype.kind in "iu" and numbers.ndim == 2
    if not is_listed or not ((numbers >= 0) & (numbers < limit)).all():
        raise InputError(
            f"train_indices must number the pairs as a * {n} + b. Check the group, or save a "
            "train_mask in their place."
        )
    return np.isin(np.arange(n * n), numbers.astype(int) @ place_values).reshape(n, n)


def _as_array(tensor: Any) -> np.ndarray:
    if hasattr(tensor, "detach"):  # PyTorch's
        tensor = tensor.detach().float().cpu()
    return np.asarray(tensor, np.float32)
