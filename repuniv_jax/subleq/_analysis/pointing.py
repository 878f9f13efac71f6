"""The two pointing heads of each run: which they are, and the shape of their keys and scores.

The device probes the stacked networks. What follows is arithmetic on small tables, which NumPy
finishes long before a compiler would.
"""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.study import Measures, Params, RunMapper, compute
from repuniv_jax.subleq._analysis import geometry, scores
from repuniv_jax.subleq._analysis.heads import Chunks, Probe, probe_heads_on, states_for_heads
from repuniv_jax.subleq._settings import SubleqSettings

POINTERS = np.array([-2, -1])  # among the roles
_WORTH_OF_ATTENTION = 0.01  # so it decides only between heads whose removal costs about the same

Probed = tuple[Probe, Float[Array, "run layer head positions d_head"]]
"""A probe of each run, and its position keys."""


def probed(what: str, shape: SubleqSettings, stack: Params, each_run: RunMapper) -> Probed:
    return each_run(
        what, _attention, shape, stack, shared=(compute(states_for_heads, shape.machine),)
    )


def of_pointers(found: Probed, needs: Float[np.ndarray, "run layer head pointer"]) -> Measures:
    """`needs` is the accuracy that the trained network loses if a head cannot read a pointer."""
    probe, keys = found
    merit = needs + _WORTH_OF_ATTENTION * np.nan_to_num(probe.attention[..., POINTERS])
    best = merit.reshape(len(merit), -1, len(POINTERS)).argmax(axis=1)
    layer, head = np.unravel_index(best, keys.shape[1:3])
    at = np.arange(len(best))[:, None], layer, head
    tables = probe.scores[*at, POINTERS]
    curves, fits = scores.score_by_offset(tables)
    return {
        "k_off": _mean_over_heads(geometry.head_k_off(keys)),
        "k_off_inputs": _mean_over_heads(geometry.head_k_off(probe.input_keys)),
        "s_off": scores.s_off(tables).mean(axis=1),
        "score_rank": scores.score_rank(tables).mean(axis=1),
        "quadratic_fit": fits.mean(axis=1),
        "pointer_attention": probe.attention[*at, POINTERS].mean(axis=1),
        "pointing_layer[pointer]": layer,
        "pointing_head[pointer]": head,
        "overlap[pointer,position,other_position]": geometry.key_overlap(keys[at]),
        "offset_score[pointer,offset]": curves,
    }


def of_every_head(found: Probed) -> Measures:
    probe, keys = found
    return {
        "head_k_off[layer,head]": geometry.head_k_off(keys),
        "head_k_off_inputs[layer,head]": geometry.head_k_off(probe.input_keys),
        "head_attention[layer,head,role]": probe.attention,
        "head_source[layer,head,role]": probe.source,
        "head_s_off[layer,head,role]": scores.s_off(probe.scores),
    }


def _attention(shape: SubleqSettings, params: Params, chunks: Chunks) -> tuple[Probe, Array]:
    return probe_heads_on(shape, params, chunks), geometry.position_keys(shape, params)


def _mean_over_heads(values: Any) -> Float[np.ndarray, "run"]:
    return np.nanmean(values, axis=(1, 2))
