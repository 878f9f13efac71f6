"""Which activation a network has, where its file does not say."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from repuniv_jax.groups._model.plain import Elements
from repuniv_jax.groups._task import GroupTask
from repuniv_jax.study import InputError, Params, compute

_MOST_PAIRS = 4096
_LEAST_ACCURACY = 0.99
_CLEARLY_LESS_EVEN = 1.25


def the_one_that_fits(
    tasks: Mapping[str, GroupTask], params: Params, is_trained_on: Bool[np.ndarray, "n n"]
) -> GroupTask:
    """Training makes the margins of the training pairs even, under the true activation alone."""
    pairs = np.argwhere(is_trained_on | ~is_trained_on.any())
    a, b = np.random.default_rng(0).permutation(pairs)[:_MOST_PAIRS].T
    margins = {name: compute(_margins, task, params, a, b) for name, task in tasks.items()}
    accurate = {name: x for name, x in margins.items() if np.mean(x > 0) >= _LEAST_ACCURACY}
    fitting = list(accurate)
    if fitting and is_trained_on.any():
        unevenness = {name: x.std() / abs(x.mean()) for name, x in accurate.items()}
        most = _CLEARLY_LESS_EVEN * min(unevenness.values())
        fitting = [name for name in fitting if unevenness[name] <= most]
    if len(fitting) == 1:
        return tasks[fitting[0]]
    found = f"both {' and '.join(fitting[:2])} fit its table" if fitting else "none fits its table"
    raise InputError(
        f"nothing in it or beside it says what its activation is, and {found}. Give one of "
        f"{', '.join(f'activation={name}' for name in tasks)}."
    )


def _margins(task: GroupTask, params: Params, a: Elements, b: Elements) -> Float[Array, "pairs"]:
    """How far the right answer's logit is above the next."""
    logits = task.logits(params, a, b)
    is_right = jnp.asarray(task.answers)[a, b][:, None] == jnp.arange(task.group.order)
    return (logits * is_right).sum(axis=1) - jnp.where(is_right, -jnp.inf, logits).max(axis=1)
