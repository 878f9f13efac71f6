"""Changing how much of an irrep a network's weights hold."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.groups._algebra import fourier
from repuniv_jax.groups._algebra.fourier import Irreps
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Params, full_precision, suggest

_PARTS = ("embed", "unembed")


class _Place(NamedTuple):
    """Where some weights have an entry for each of the group's elements."""

    part: str
    name: str
    first: int = 0
    axis: int = 0


@full_precision
def edit_irreps(
    task: GroupSettings,
    params: Params,
    irreps: Irreps | Mapping[str, Any],
    scale: Any = 0.0,
    parts: str | Sequence[str] = _PARTS,
) -> Params:
    """Scale some irreps in a network's embeddings and unembedding, or remove them. It is pure.

    Args:
        irreps: A name, a list of names or a mask; or a dict that gives each name its own scale.
        scale: What to multiply them by. The default removes them.
        parts: `embed`, `unembed` or both. A transformer's tied embedding counts as either.

    Example:
        >>> import jax
        >>> from repuniv_jax.groups import GroupTask, logit_similarity
        >>> task = GroupTask(group="S3")
        >>> params, _ = task.init(jax.random.key(0), jax.random.key(1))
        >>> bool(abs(logit_similarity(task, edit_irreps(task, params, "sign"))[1]) < 1e-6)
        True
    """
    group = task.group
    if isinstance(parts, str):
        parts = [parts]
    for part in parts:
        if part not in _PARTS:
            raise InputError(f"There is no part '{part}'. {suggest(part, _PARTS)}")
    places = {(x.name, x.first): x for x in _places(task) if x.part in parts}
    if not places:
        raise InputError(f"This network has no weights in {' or '.join(parts)} to edit.")
    scales = irreps.items() if isinstance(irreps, Mapping) else [(irreps, scale)]
    changes = sum((x - 1) * fourier.mask_of(group, which).astype(float) for which, x in scales)
    change = fourier.combine_projectors(group, changes + jnp.zeros(len(group.irreps)))
    edited = dict(params)
    for place in places.values():
        weights = jnp.asarray(edited[place.name]).swapaxes(0, place.axis)
        rows = slice(place.first, place.first + group.order)
        edited[place.name] = weights.at[rows].add(change @ weights[rows]).swapaxes(0, place.axis)
    return edited


def boosted(task: GroupSettings, params: Params) -> Params:
    if task.boost_irrep is None or task.boost == 1:
        return params
    return edit_irreps(task, params, task.boost_irrep, task.boost, "embed")


def element_weights(task: GroupSettings, params: Params) -> Float[Array, "n width"]:
    """The embeddings and the unembedding, side by side."""
    n, places = task.group.order, {(x.name, x.first): x for x in _places(task)}.values()
    return jnp.hstack([params[x.name].swapaxes(0, x.axis)[x.first : x.first + n] for x in places])


def _places(task: GroupSettings) -> list[_Place]:
    if not task.has_known_weights:
        return []
    unembed = _Place("unembed", "W_U", axis=1)
    if task.model == "mlp":
        embed = {
            "learned": [_Place("embed", "W_a"), _Place("embed", "W_b")],
            "tied": [_Place("embed", "W_ab")],
            "one_hot": [_Place("embed", "W_in"), _Place("embed", "W_in", task.group.order)],
        }
        return [*embed[task.embedding], unembed]
    return {
        "learned": [_Place("embed", "W_E"), unembed],
        "tied": [_Place("embed", "W_E"), _Place("unembed", "W_E")],
        "one_hot": [unembed],
    }[task.embedding]
