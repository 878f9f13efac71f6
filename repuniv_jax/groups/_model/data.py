"""A run's data: which pairs it trains on, and with which labels."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.groups._splits import block_size, blocks
from repuniv_jax.study import Data, InputError

Mask = Bool[Array | np.ndarray, "n n"]


def draw_mask(settings: GroupSettings, key: PRNGKeyArray) -> Mask:
    """The blocks are put in a random order, so a larger `train_frac` only adds pairs."""
    if settings.train_mask:
        return settings.train_mask.cells
    group, split = settings.group, settings.split
    size = block_size(group, split)
    ranks = jax.random.permutation(key, group.order**2 // size)
    if size == 1:
        return ranks.reshape(group.table.shape) < settings.n_train
    return ranks[blocks(group, split)] < settings.n_train // size


def data_for(settings: GroupSettings, mask: Mask) -> Data:
    n = settings.group.order
    if np.shape(mask) != (n, n) or mask.dtype != bool:
        raise InputError(f"A train_mask on {settings.group} is a {n} x {n} array of booleans.")
    if isinstance(mask, jax.core.Tracer):
        # Its size is not known yet, and `check_data` refuses one that is not `n_train`. Even so,
        # a shortfall is made up with a training pair, and never with one that is held out.
        pairs = jnp.argsort(~mask.ravel(), stable=True)[: settings.n_train]
        pairs = jnp.where(mask.ravel()[pairs], pairs, pairs[0])
    elif np.asarray(mask).any():
        pairs = jnp.asarray(np.flatnonzero(mask))
    else:
        raise InputError("This train_mask has no training pair. Mark at least one as true.")
    a, b = jax.lax.div(pairs, n), jax.lax.rem(pairs, n)
    examples = jnp.stack([a, b, jnp.asarray(settings.answers)[a, b]])
    return {"train_mask": jnp.asarray(mask), "train_examples": examples}


def check_data(data: Data) -> None:
    if not {"train_mask", "train_examples"} <= data.keys():  # a subclass with a loss of its own
        return
    marked, listed = np.sum(data["train_mask"]), data["train_examples"].shape[1]
    if marked != listed:
        raise InputError(
            f"The task's train_mask marks {marked:,} pairs, but there is room for {listed:,}. "
            "Give the mask as the setting train_mask=, or make n_train return its size."
        )


def with_label_noise(settings: GroupSettings, data: Data, key: PRNGKeyArray) -> Data:
    """A share of the training pairs get a wrong label, which they keep through training."""
    if not settings.label_noise:
        return data
    n, (a, b, _) = settings.group.order, data["train_examples"]
    which_key, label_key = jax.random.split(jax.random.fold_in(key, 1))
    order = jnp.argsort(jax.random.uniform(which_key, (n, n))[a, b])
    chosen = order[: round(settings.label_noise * len(a))]
    wrong: Int[Array, "n n"] = (settings.answers + jax.random.randint(label_key, (n, n), 1, n)) % n
    cells = a[chosen], b[chosen]
    labels = jnp.asarray(settings.answers, wrong.dtype).at[cells].set(wrong[cells])
    return data | {"train_examples": jnp.stack([a, b, labels[a, b]]), "labels": labels}
