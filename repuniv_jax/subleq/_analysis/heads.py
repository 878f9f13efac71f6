"""What each attention head reads, and how its scores single out that position."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.study import Params, full_precision, ratio, sum_over_blocks
from repuniv_jax.subleq._analysis.geometry import key_overlap, mean_off_diagonal
from repuniv_jax.subleq._analysis.roles import role_names, source_positions
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._computer.sampling import random_states, scrambled_states
from repuniv_jax.subleq._model.network import Batch, chunk_size, run_hooked_network, step_accuracy
from repuniv_jax.subleq._settings import SubleqSettings

_CHUNKS = 16

ScoreTable = Float[Array, "*heads target positions"]
"""A head's mean score at each position, by where its target is. NaN where it never is."""


class Probe(NamedTuple):
    """Attention on random states. A role is a position with a meaning, such as mem[a]'s.

    Attributes:
        attention: the mean attention paid to each role, from the source that pays most.
        source: that source, as an index into `source_names(machine)`.
        scores: the scores given from that source.
        input_keys: each position's mean key.
    """

    attention: Float[Array, "layer head role"]
    source: Int[Array, "layer head role"]
    scores: Float[Array, "layer head role target positions"]
    input_keys: Float[Array, "layer head positions d_head"]


@full_precision
def probe_heads(task: SubleqSettings, params: Params) -> Probe:
    """Try every query position of every head, on states with evenly spread operands.

    Args:
        task: The network's task, which holds its settings.
        params: One network's weights.

    Returns:
        What each head reads.
    """
    machine, size = task.machine, chunk_size(task.machine)
    draw = random_states if machine.instruction == "reverse" else scrambled_states
    chunks = draw(machine, jax.random.key(1), _CHUNKS * size).reshape(_CHUNKS, size, -1)

    def attention_paid(states: Batch) -> tuple[Array, Array]:
        scores, keys = _internals(task, params, states)
        roles, sources = _one_hot_positions(machine, states)
        paid = jnp.einsum("bsq,lbhqk,brk->lhsr", sources, jax.nn.softmax(scores), roles)
        return paid / (_CHUNKS * size), keys.mean(1) / _CHUNKS

    paid, input_keys = sum_over_blocks(attention_paid, chunks)
    paid *= 1 - jnp.eye(*paid.shape[-2:])[None, None]  # a position need not read itself
    # Roles come first, so that rounding cannot give a tie to a fixed cell.
    source = jnp.argmax(paid >= paid.max(-2, keepdims=True) - 1e-4, axis=-2)

    def score_totals(states: Batch) -> tuple[Array, Array]:
        roles, sources = _one_hot_positions(machine, states)
        scores = _internals(task, params, states)[0]
        given = jnp.einsum("blhrq,lbhqk->blhrk", sources[:, source], scores)
        return jnp.einsum("brt,blhrk->lhrtk", roles, given), roles.sum(0)

    totals, counts = sum_over_blocks(score_totals, chunks)
    return Probe(paid.max(-2), source, totals / counts[None, None, :, :, None], input_keys)


@full_precision
def s_off(table: ScoreTable) -> Float[Array, "*heads"]:
    """The mean absolute cosine between the columns of a score table with centred rows.

    Unlike `k_off`, it depends on the attention alone. A perfect one-hot pointer gives 1/32.

    Args:
        table: Scores by target and position, as in `Probe.scores`.

    Returns:
        A number from 0 to 1 for each table.
    """
    return mean_off_diagonal(key_overlap(_centred(table).mT), jnp.ones(table.shape[-1], bool))


@full_precision
def score_rank(table: ScoreTable) -> Float[Array, "*heads"]:
    """The participation ratio of the centred table's squared singular values."""
    centred = ratio(_centred(table), jnp.abs(_centred(table)).max((-2, -1), keepdims=True))
    return ratio(jnp.sum(centred**2, (-2, -1)) ** 2, jnp.sum((centred.mT @ centred) ** 2, (-2, -1)))


@full_precision
def score_by_offset(
    table: Float[Array, "target positions"],
) -> tuple[Float[Array, "offset"], Float[Array, ""]]:
    """The mean score relative to the target's, at offsets -N..N, and a parabola's R^2 on it.

    Args:
        table: One head's scores by target and position, as in `Probe.scores`.

    Returns:
        The curve, and the R^2.
    """
    last = len(table) - 1
    relative, offsets = table - jnp.diagonal(table)[:, None], jnp.arange(-last, last + 1)
    index = jnp.arange(last + 1)[None] - jnp.arange(last + 1)[:, None] + last
    counts = jnp.zeros(len(offsets)).at[index].add(~jnp.isnan(relative))
    curve = jnp.zeros(len(offsets)).at[index].add(jnp.nan_to_num(relative)) / counts

    seen, x = counts > 0, offsets / last
    y = jnp.where(seen, curve - jnp.nanmean(curve), 0)
    design = jnp.stack([seen, seen * x, seen * x**2], axis=1)
    fitted = design @ jnp.linalg.solve(design.T @ design, design.T @ y)
    return curve, ratio(jnp.sum(fitted**2), jnp.sum(y**2))


def head_ablations(
    task: SubleqSettings, params: Params, states: Batch
) -> Float[Array, "layer head"]:
    """The step accuracy with each head's output set to zero.

    Args:
        task: The network's task, which holds its settings.
        params: One network's weights.
        states: Machine states: the pc, then the cells.

    Returns:
        An accuracy for each layer and head.
    """

    def accuracy(head: Int[Array, ""]) -> Float[Array, ""]:
        return step_accuracy(task, without_head(task, params, head), states)

    heads = jnp.arange(task.n_layers * task.n_heads)
    return jax.lax.map(accuracy, heads).reshape(task.n_layers, task.n_heads)


def without_head(task: SubleqSettings, params: Params, head: Int[Array, ""] | int) -> Params:
    """A network, or a stack, with one head's output set to zero. Heads count on across layers."""
    owners = np.arange(task.n_layers * task.d_model).reshape(task.n_layers, -1) // task.d_head
    edited = dict(params)
    for layer, owner in enumerate(owners):
        block = params[f"block{layer}"]
        edited[f"block{layer}"] = {**block, "W_O": (head != owner[:, None]) * block["W_O"]}
    return edited


def _internals(task: SubleqSettings, params: Params, states: Batch) -> tuple[Array, Array]:
    """Attention scores and keys, with the axes layer, batch, head, position, ..."""
    _, cache = run_hooked_network(task, params, states)
    scores, keys = (
        jnp.stack([cache[f"blocks.{layer}.attn.hook_{name}"] for layer in range(task.n_layers)])
        for name in ("attn_scores", "k")
    )
    return scores, keys.swapaxes(2, 3)


def _one_hot_positions(machine: Machine, states: Batch) -> tuple[Array, Array]:
    """Where each role, and each source, is in each state."""
    sources = jax.nn.one_hot(source_positions(machine, states), machine.positions)
    return sources[:, : len(role_names(machine))], sources


def _centred(table: ScoreTable) -> ScoreTable:
    """Targets that never occur count as 0. A table with no number at all stays NaN."""
    centred = table - table.mean(-1, keepdims=True)
    is_lost = jnp.isnan(centred).all((-2, -1), keepdims=True)
    return jnp.where(is_lost, jnp.nan, jnp.nan_to_num(centred))
