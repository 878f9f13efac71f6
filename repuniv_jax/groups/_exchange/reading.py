"""Networks trained elsewhere."""

from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._exchange import architecture, configs
from repuniv_jax.groups._exchange.layouts import Arrays, as_weights_of, in_our_layout
from repuniv_jax.groups._exchange.options import ReadingOptions
from repuniv_jax.groups._exchange.released import released_arrays
from repuniv_jax.groups._model.editing import boosted
from repuniv_jax.groups._model.weights import neutral_value, norm_shapes
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import Data, InputError, Params, read_arrays, read_weights, shorten

_WORDS = ("operation", "activation", "norm", "embedding")
_DESCRIBING = ("group", "table", "train_mask", "train_indices", "test_indices")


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
        return network_in(arrays, given)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_if_network(path: Path, **options: Any) -> Network | None:
    """`read_network`, but None for a folder that holds no network."""
    holds_one = path.is_file() or any((path / name).exists() for name in ("cfg.json", "model.pt"))
    return read_network(path, **options) if holds_one else None


def starting_weights(task: GroupTask, arrays: Arrays) -> Params:
    """For `init=`. The activation and the operation may differ from those that it learned with."""
    if "table" in arrays:
        _group(arrays, task.group)
    advice = "Give the settings that go with these weights."
    weights = as_weights_of(task, *_weights(arrays, task.group), advice)
    weights = boosted(task, configs.honoured(task, weights, arrays))
    is_known = arrays.keys() & {"train_mask", "train_indices"}
    return weights | ({"train_mask": _train_mask(arrays, None, task.group)} if is_known else {})


def network_in(arrays: Arrays, given: ReadingOptions) -> Network:
    group, from_table = _group(arrays, given.group)
    weights, keys = _weights(arrays, group)
    mask = _train_mask(arrays, given.train_mask, group)
    settings = _agreed(
        architecture.from_arrays(weights),
        from_table,
        *configs.settings_in(arrays, group),
        {name: value for name in _WORDS if (value := getattr(given, name))},
    )
    task = GroupTask(group=group, train_frac=mask.mean() or 1, **settings)
    if not any(name.startswith("ln") for name in weights):  # folded into the other weights
        weights |= {k: np.full(shape, neutral_value(k)) for k, shape in norm_shapes(task).items()}
    params = configs.honoured(task, as_weights_of(task, weights, keys), arrays)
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
    product = _product_behind_quotient(arrays["table"])
    name = arrays.get("group", arrays.get("config.saved.group"))
    if name is not None and (name.dtype.kind != "U" or name.size != 1 or not name.item().strip()):
        raise InputError("group must be the group's name, as text. Correct it, or leave it out.")
    group = make_group(
        arrays["table"] if product is None else product,
        name=None if name is None else shorten(name.item().strip()),
    )
    if given and not np.array_equal(given.table, group.table):
        raise InputError(
            f"its table is that of {group}, and differs from that of group={given}. Give the "
            "group that it learned, with its elements in the same order."
        )
    return given or group, {} if product is None else {"operation": "quotient"}


def _product_behind_quotient(table: np.ndarray) -> Int[np.ndarray, "n n"] | None:
    """For a table of `a b^-1`. Its diagonal is the identity, whose row holds the inverses."""
    is_square = table.ndim == 2 and len(table) == table.shape[1] > 0
    if not is_square or not np.isin(table, np.arange(len(table))).all():
        return None
    table = table.astype(int)
    product = table[:, table[table[0, 0]]]
    is_quotient = (np.diagonal(table) == table[0, 0]).all() and (product != table).any()
    return product if is_quotient else None


def _train_mask(arrays: Arrays, file: str | None, group: Group) -> Bool[np.ndarray, "n n"]:
    masks = [arrays["train_mask"]] if "train_mask" in arrays else []
    if "train_indices" in arrays:
        masks.append(_mask_of(arrays["train_indices"], group.order))
    if file:
        saved = read_arrays(Path(file).expanduser())
        masks.append(saved.get("train_mask", saved.get("", np.empty(0))))
    if any(mask.shape != group.table.shape or not np.isin(mask, (0, 1)).all() for mask in masks):
        raise InputError(f"train_mask must be a {group.order} x {group.order} array of booleans.")
    if not all(np.array_equal(masks[0], mask) for mask in masks):
        other = file or "its train_indices"
        raise InputError(f"its own train_mask differs from {other}. Leave one of them out.")
    return masks[0].astype(bool) if masks else np.zeros(group.table.shape, bool)


def _mask_of(indices: np.ndarray, n: int) -> Bool[np.ndarray, "n n"]:
    """Each pair is `a * n + b`, or a row that begins with a and b."""
    are_rows = indices.ndim == 2 and indices.shape[1] >= 2
    numbers = indices[:, :2] if are_rows else indices
    is_listed = indices.dtype.kind in "iu" and (are_rows or indices.ndim == 1)
    if not is_listed or not ((numbers >= 0) & (numbers < (n if are_rows else n * n))).all():
        raise InputError(
            f"train_indices must number the pairs as a * {n} + b. Check the group, or save a "
            "train_mask in their place."
        )
    flat = numbers.astype(int) @ [n, 1] if are_rows else numbers
    return np.isin(np.arange(n * n), flat).reshape(n, n)
