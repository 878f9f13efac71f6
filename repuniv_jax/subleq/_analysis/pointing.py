"""The two pointing heads of each run: which they are, and the shape of their keys and scores.

The device probes the stacked networks. What follows is arithmetic on small tables, which NumPy
finishes long before a compiler would. So what takes keys or scores works in NumPy or in JAX.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.study import Measures, Params, RunMapper, compute, full_precision, ratio
from repuniv_jax.subleq._analysis.heads import Chunks, Probe, probe_heads_on, states_for_heads
from repuniv_jax.subleq._analysis.states import POINTERS
from repuniv_jax.subleq._settings import SubleqSettings

_WORTH_OF_ATTENTION = 0.01  # so it decides only between heads whose removal costs about the same

Probed = tuple[Probe, Float[Array, "run layer head positions d_head"]]
"""A probe of each run, and its position keys."""
Keys = Float[Array, "*heads positions d_head"]
ScoreTable = Float[Array, "*heads target positions"]
"""A head's mean score at each position, by where its target is. NaN where it never is."""


def probed(what: str, shape: SubleqSettings, stack: Params, each_run: RunMapper) -> Probed:
    chunks = compute(states_for_heads, shape.machine)
    return each_run(what, _attention, shape, stack, shared=(chunks,))


def of_pointers(found: Probed, needs: Float[np.ndarray, "run layer head pointer"]) -> Measures:
    """`needs` is the accuracy that the trained network loses if a head cannot read a pointer."""
    probe, keys = found
    merit = needs + _WORTH_OF_ATTENTION * np.nan_to_num(probe.attention[..., POINTERS])
    best = merit.reshape(len(merit), -1, len(POINTERS)).argmax(axis=1)
    layer, head = np.unravel_index(best, keys.shape[1:3])
    at = np.arange(len(best))[:, None], layer, head
    tables = probe.scores[*at, POINTERS]
    curves, fits = score_by_offset(tables)
    return {
        "k_off": _mean_over_heads(head_k_off(keys)),
        "k_off_inputs": _mean_over_heads(head_k_off(probe.input_keys)),
        "s_off": s_off(tables).mean(axis=1),
        "score_rank": score_rank(tables).mean(axis=1),
        "quadratic_fit": fits.mean(axis=1),
        "pointer_attention": probe.attention[*at, POINTERS].mean(axis=1),
        "pointing_layer[pointer]": layer,
        "pointing_head[pointer]": head,
        "overlap[pointer,position,other_position]": key_overlap(keys[at]),
        "offset_score[pointer,offset]": curves,
    }


def of_every_head(found: Probed) -> Measures:
    probe, keys = found
    return {
        "head_k_off[layer,head]": head_k_off(keys),
        "head_k_off_inputs[layer,head]": head_k_off(probe.input_keys),
        "head_attention[layer,head,role]": probe.attention,
        "head_source[layer,head,role]": probe.source,
        "head_s_off[layer,head,role]": s_off(probe.scores),
    }


def _attention(shape: SubleqSettings, params: Params, chunks: Chunks) -> tuple[Probe, Array]:
    return probe_heads_on(shape, params, chunks), position_keys(shape, params)


def _mean_over_heads(values: Any) -> Float[np.ndarray, "run"]:
    """Heads that have no value do not count."""
    return np.nansum(values, axis=(1, 2)) / np.isfinite(values).sum(axis=(1, 2), dtype=values.dtype)


@full_precision
def position_keys(task: SubleqSettings, params: Params) -> Float[Array, "layer head positions d"]:
    """Each head's keys for the position embedding alone, uncentred."""
    W_K = jnp.stack([params[f"block{layer}"]["W_K"] for layer in range(task.n_layers)])
    by_head = W_K.reshape(task.n_layers, task.d_model, task.n_heads, task.d_head)
    return jnp.einsum("pd,ldhe->lhpe", params["W_pos"], by_head)


@full_precision
def key_overlap(keys: Keys) -> Float[Array, "*heads positions positions"]:
    """The cosine between the keys of every two positions. A zero key has cosine 0."""
    unit = ratio(keys, (keys**2).sum(-1, keepdims=True) ** 0.5)
    return unit @ unit.mT


def head_k_off(keys: Keys) -> Float[Array, "*heads"]:
    """The mean absolute overlap of two different positions.

    It is NaN for a head without positional keys: one with fewer than two that are not zero.
    """
    is_positional = (keys != 0).any(-1).sum(-1) > 1
    where = keys.__array_namespace__().where
    return where(is_positional, mean_off_diagonal(key_overlap(keys)), np.nan)


def k_off(task: SubleqSettings, params: Params) -> Float[Array, ""]:
    """The post's measure: `head_k_off` of the position keys, averaged over heads."""
    return jnp.nanmean(head_k_off(position_keys(task, params)))


def mean_off_diagonal(overlap: Float[Array, "*heads n n"]) -> Float[Array, "*heads"]:
    n = overlap.shape[-1]
    return (abs(overlap) * ~np.eye(n, dtype=bool)).sum((-2, -1)) / (n * (n - 1))


def welch_bound(keys: int, dimensions: int) -> float:
    """The least that the largest overlap among so many keys can be."""
    return math.sqrt(max(0, keys - dimensions) / (dimensions * (keys - 1)))


def random_key_level(dimensions: int) -> float:
    """The expected absolute cosine between two random directions."""
    halves = math.lgamma(dimensions / 2) - math.lgamma((dimensions + 1) / 2)
    return math.exp(halves) / math.sqrt(math.pi)


def s_off(table: ScoreTable) -> Float[Array, "*heads"]:
    """The mean absolute cosine between the columns of a score table with centred rows.

    Unlike `k_off`, it depends on the attention alone. A perfect one-hot pointer gives 1/32. The
    table has scores by target and position, as in `Probe.scores`.
    """
    return mean_off_diagonal(key_overlap(_centred(table).mT))


@full_precision
def score_rank(table: ScoreTable) -> Float[Array, "*heads"]:
    """The participation ratio of the centred table's squared singular values."""
    centred = _centred(table)
    centred = ratio(centred, abs(centred).max((-2, -1), keepdims=True))
    return ratio((centred**2).sum((-2, -1)) ** 2, ((centred.mT @ centred) ** 2).sum((-2, -1)))


@full_precision
def score_by_offset(
    table: ScoreTable,
) -> tuple[Float[Array, "*heads offset"], Float[Array, "*heads"]]:
    """The mean score relative to the target's, at offsets -N..N, and a parabola's R^2 on it."""
    library = table.__array_namespace__()
    last = table.shape[-1] - 1
    targets = np.arange(last + 1)[:, None]
    offsets = np.arange(-last, last + 1)
    positions = np.clip(targets + offsets, 0, last)
    relative = table[..., targets, positions] - table[..., targets, targets]
    is_seen = (positions == targets + offsets) & ~library.isnan(relative)
    counts = is_seen.sum(-2).astype(table.dtype)
    means = ratio(library.where(is_seen, relative, 0).sum(-2), counts)

    seen = library.sign(counts)
    y = (seen * (means - ratio(means.sum(-1), seen.sum(-1))[..., None]))[..., None]
    design = seen[..., None] * np.vander(offsets / last, 3).astype(table.dtype)
    fitted = design @ (library.linalg.pinv(design) @ y)
    fit = ratio((fitted**2).sum((-2, -1)), (y**2).sum((-2, -1)))
    return library.where(counts > 0, means, np.nan), library.where(seen.any(-1), fit, np.nan)


def _centred(table: ScoreTable) -> ScoreTable:
    """Targets that never occur count as 0. A table with no number at all stays NaN."""
    library = table.__array_namespace__()
    centred = table - table.mean(-1, keepdims=True)
    is_lost = library.isnan(centred).all((-2, -1), keepdims=True)
    return library.where(is_lost, np.nan, library.nan_to_num(centred))
