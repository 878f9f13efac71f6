"""Which activation a network has, where no config that we read names it."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY
from repuniv_jax.groups._exchange.layouts import Arrays
from repuniv_jax.groups._model.plain import Elements
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import ACTIVATIONS, InputError, Params, compute, read_text

Margins = Mapping[str, Float[np.ndarray, "pairs"]]

_RELU = "relu"
_OTHER_ACTIVATIONS = re.compile("gelu|silu|swish|square|quadratic", re.IGNORECASE)
_CONFIGS = (".json", ".yaml", ".yml", ".toml")
_MOST_PAIRS = 4096
_CLEARLY_MORE_ACCURATE, _CLEARLY_ABOVE_CHANCE = 0.05, 0.35
_CLEARLY_LESS_EVEN = 1.25


def with_its_activation(
    task: GroupTask, params: Params, mask: Bool[np.ndarray, "n n"], path: Path, arrays: Arrays
) -> GroupTask:
    """The one that fits the table. ReLU also stands if nothing speaks against it."""
    is_an_export = "table" in arrays and arrays.keys() & {"group", "config.saved.group"}
    if is_an_export or path.is_dir():  # we, and the paper's authors, have left ReLU unsaid
        return task
    tasks = {name: dataclasses.replace(task, activation=name) for name in ACTIVATIONS}
    a, b = np.random.default_rng(0).permutation(np.argwhere(mask | ~mask.any()))[:_MOST_PAIRS].T
    margins = compute(_margins_of_each, tuple(tasks.values()), params, a, b)
    accuracy = {name: np.mean(margins[name] > 0) for name in tasks}
    best = max(accuracy.values())
    fitting = [name for name in tasks if accuracy[name] > best - _CLEARLY_MORE_ACCURATE]
    is_our_layout = path.suffix == ".npz"  # which has ReLU unless it says otherwise
    if best < GROK_ACCURACY:
        is_untrained = best < 1 / task.group.order + _CLEARLY_ABOVE_CHANCE
        fitting, may_be_relu = list(tasks), is_untrained or is_our_layout
    elif mask.any():
        fitting = _most_even({name: margins[name] for name in fitting})
        may_be_relu = fitting[0] == _RELU
    else:
        may_be_relu = _RELU in fitting and is_our_layout
    if len(fitting) == 1:
        return tasks[fitting[0]]
    if may_be_relu and not _mentions_another(path, arrays):
        return tasks[_RELU]
    raise InputError(
        "nothing that we read says what its activation is, and its answers do not settle it. Give "
        f"{' or '.join(f'activation={name}' for name in fitting)}."
    )


def _most_even(margins: Margins) -> list[str]:
    """The best first. Training evens out the training pairs' margins, under the true activation."""
    unevenness = {name: x.std() / abs(x.mean()) for name, x in margins.items()}
    most = _CLEARLY_LESS_EVEN * min(unevenness.values()) + 1e-4
    return sorted((name for name, x in unevenness.items() if x <= most), key=unevenness.__getitem__)


def _mentions_another(path: Path, arrays: Arrays) -> bool:
    """Under any key, in the file or in one beside it."""
    texts = [str(array) for array in arrays.values() if array.dtype.kind == "U"]
    for file in path.parent.glob("*"):
        if file.suffix.lower() in _CONFIGS:
            with contextlib.suppress(InputError):
                texts.append(read_text(file, max_megabytes=1))
    return any(map(_OTHER_ACTIVATIONS.search, texts))


def _margins_of_each(
    tasks: tuple[GroupTask, ...], params: Params, a: Elements, b: Elements
) -> dict:
    return {task.activation: _margins(task, params, a, b) for task in tasks}


def _margins(task: GroupTask, params: Params, a: Elements, b: Elements) -> Float[Array, "pairs"]:
    """How far the right answer's logit is above the next."""
    logits = task.logits(params, a, b)
    is_right = jnp.asarray(task.answers)[a, b][:, None] == jnp.arange(task.group.order)
    return (logits * is_right).sum(axis=1) - jnp.where(is_right, -jnp.inf, logits).max(axis=1)
