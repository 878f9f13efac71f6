"""What each attention head reads, and what the network loses without it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from repuniv_jax.study import Params, full_precision, sum_over_blocks
from repuniv_jax.subleq._analysis.roles import role_names, source_positions
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._computer.sampling import random_states, scrambled_states
from repuniv_jax.subleq._model.network import Batch, chunk_size, run_hooked_network, step_accuracy
from repuniv_jax.subleq._settings import SubleqSettings

_CHUNKS = 16

Chunks = tuple[Int[Array, "chunk batch positions"], Int[Array, "chunk batch source"]]
"""States, and where each source is in them."""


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


def probe_heads(task: SubleqSettings, params: Params) -> Probe:
    """Try every query position of every head, on states with evenly spread operands."""
    return probe_heads_on(task, params, states_for_heads(task.machine))


def states_for_heads(machine: Machine) -> Chunks:
    size = chunk_size(machine)
    draw = random_states if machine.instruction == "reverse" else scrambled_states
    states = draw(machine, jax.random.key(1), _CHUNKS * size).reshape(_CHUNKS, size, -1)
    return states, jax.vmap(lambda chunk: source_positions(machine, chunk))(states)


@full_precision
def probe_heads_on(task: SubleqSettings, params: Params, chunks: Chunks) -> Probe:
    machine, count = task.machine, _CHUNKS * chunk_size(task.machine)

    def attention_paid(chunk: tuple[Batch, Array]) -> tuple[Array, Array]:
        scores, keys = _internals(task, params, chunk[0])
        roles, sources = _one_hot_positions(machine, chunk[1])
        paid = jnp.einsum("bsq,lbhqk,brk->lhsr", sources, jax.nn.softmax(scores), roles)
        return paid / count, keys.sum(1) / count

    paid, input_keys = sum_over_blocks(attention_paid, chunks)
    paid *= 1 - jnp.eye(*paid.shape[-2:])[None, None]  # a position need not read itself
    # Roles come first, so that rounding cannot give a tie to a fixed cell.
    source = jnp.argmax(paid >= paid.max(-2, keepdims=True) - 1e-4, axis=-2)

    def score_totals(chunk: tuple[Batch, Array]) -> tuple[Array, Array]:
        scores, _ = _internals(task, params, chunk[0])
        roles, sources = _one_hot_positions(machine, chunk[1])
        given = jnp.einsum("blhrq,lbhqk->blhrk", sources[:, source], scores)
        return jnp.einsum("brt,blhrk->lhrtk", roles, given), roles.sum(0)

    totals, counts = sum_over_blocks(score_totals, chunks)
    return Probe(paid.max(-2), source, totals / counts[None, None, :, :, None], input_keys)


def head_ablations(
    task: SubleqSettings, params: Params, states: Batch
) -> Float[Array, "layer head"]:
    """The step accuracy with each head's output set to zero."""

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


def _one_hot_positions(machine: Machine, at: Int[Array, "batch source"]) -> tuple[Array, Array]:
    """Of the roles, and of all sources."""
    sources = jax.nn.one_hot(at, machine.positions)
    return sources[:, : len(role_names(machine))], sources
