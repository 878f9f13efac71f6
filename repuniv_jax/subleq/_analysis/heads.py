"""What each attention head reads."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from repuniv_jax.study import Params, full_precision, sum_over_blocks
from repuniv_jax.subleq._analysis.states import SIZES, role_names, source_positions
from repuniv_jax.subleq._computer.interpreter import States
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._computer.sampling import random_states, scrambled_states
from repuniv_jax.subleq._model.network import chunk_size, run_hooked_network
from repuniv_jax.subleq._settings import SubleqSettings

_TIE = 1e-4  # in attention


class Chunks(NamedTuple):
    states: Int[Array, "chunk batch positions"]
    sources: Int[Array, "chunk batch source"]  # where each is in those states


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
    key, count = jax.random.key(1), SIZES.attention_chunks * size
    if machine.instruction == "reverse":
        states = random_states(machine, key, count)
    else:
        states = scrambled_states(machine, key, count)
    chunks = states.reshape(-1, size, machine.positions)
    return Chunks(chunks, jax.vmap(functools.partial(source_positions, machine))(chunks))


@full_precision
def probe_heads_on(task: SubleqSettings, params: Params, chunks: Chunks) -> Probe:
    count = chunks.states.size // task.machine.positions

    def attention_paid(chunk: Chunks) -> tuple[Array, Array]:
        scores, keys = _internals(task, params, chunk.states)
        roles, sources = _one_hot_positions(task.machine, chunk.sources)
        paid = jnp.einsum("bsq,lbhqk,brk->lhsr", sources, jax.nn.softmax(scores), roles)
        return paid / count, keys.sum(1) / count

    paid, input_keys = sum_over_blocks(attention_paid, chunks)
    paid *= 1 - jnp.eye(*paid.shape[-2:])[None, None]  # a position need not read itself
    # Roles come first, so that rounding cannot give a tie to a fixed cell.
    source = jnp.argmax(paid >= paid.max(-2, keepdims=True) - _TIE, axis=-2)

    def score_totals(chunk: Chunks) -> tuple[Array, Array]:
        scores, _ = _internals(task, params, chunk.states)
        roles, sources = _one_hot_positions(task.machine, chunk.sources)
        given = jnp.einsum("blhrq,lbhqk->blhrk", sources[:, source], scores)
        return jnp.einsum("brt,blhrk->lhrtk", roles, given), roles.sum(0)

    totals, counts = sum_over_blocks(score_totals, chunks)
    return Probe(paid.max(-2), source, totals / counts[None, None, :, :, None], input_keys)


def _internals(task: SubleqSettings, params: Params, states: States) -> tuple[Array, Array]:
    """Attention scores and keys, with the axes layer, batch, head, position, ..."""
    _, cache = run_hooked_network(task, params, states)

    def by_layer(hook: str) -> Array:
        return jnp.stack([cache[f"blocks.{layer}.attn.{hook}"] for layer in range(task.n_layers)])

    return by_layer("hook_attn_scores"), by_layer("hook_k").swapaxes(2, 3)


def _one_hot_positions(machine: Machine, at: Int[Array, "batch source"]) -> tuple[Array, Array]:
    """Of the roles, and of all sources."""
    sources = jax.nn.one_hot(at, machine.positions)
    return sources[:, : len(role_names(machine))], sources
