"""The training loss on a fresh batch of states."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from repuniv_jax.study import OneOf, Params, choose, cross_entropy, unchecked_replace
from repuniv_jax.subleq._computer import interpreter
from repuniv_jax.subleq._computer.interpreter import States
from repuniv_jax.subleq._computer.sampling import random_states, with_blank_memory, with_close_calls
from repuniv_jax.subleq._model.transformer import Rows, Transformer
from repuniv_jax.subleq._settings import SubleqSettings

_CURRICULUM_STEPS = (8_000, 20_000, 36_000)


class Examples(NamedTuple):
    states: States
    rows: Rows | None  # the positions to score, or None for all
    labels: Int[Array, "batch rows"]
    weights: Float[Array, "batch rows"]


def training_loss(
    settings: SubleqSettings, params: Params, key: PRNGKeyArray, step: Int[Array, ""]
) -> Float[Array, ""]:
    return loss_on(settings, params, draw_examples(settings, key, step), key)


def loss_on(
    settings: SubleqSettings, params: Params, examples: Examples, key: PRNGKeyArray
) -> Float[Array, ""]:
    states, rows, labels, weights = examples
    network, dropout_key = Transformer(settings, training=True), jax.random.split(key, 3)[2]
    logits = network.apply({"params": params}, states, rows, rngs={"dropout": dropout_key})
    return jnp.sum(weights * cross_entropy(jnp.asarray(logits), labels)) / weights.sum()


def draw_examples(settings: SubleqSettings, key: PRNGKeyArray, step: Int[Array, ""]) -> Examples:
    """Runs that share their step with one that reverses must compute every position, as it does."""
    instruction: Any = settings.machine.instruction
    if not (isinstance(instruction, OneOf) and "reverse" in instruction.options):
        return _draw(settings, key, step)

    def drawn_for(name: str | OneOf) -> Examples:
        machine = unchecked_replace(settings.machine, instruction=name)
        return _at_every_position(_draw(unchecked_replace(settings, machine=machine), key, step))

    others = tuple("subleq" if name == "reverse" else name for name in instruction.options)
    reversing, computing = drawn_for("reverse"), drawn_for(OneOf(others, instruction.index))
    return choose(instruction, lambda name: reversing if name == "reverse" else computing)


def _at_every_position(examples: Examples) -> Examples:
    states, rows, labels, weights = examples
    if rows is None:
        return examples._replace(weights=weights.astype(float))
    is_at = rows[..., None] == jnp.arange(states.shape[1])[None, None]
    labels = (is_at * labels[..., None]).max(axis=1)
    return Examples(states, None, labels, (is_at * weights[..., None]).sum(axis=1))


def _draw(settings: SubleqSettings, key: PRNGKeyArray, step: Int[Array, ""]) -> Examples:
    machine, (state_key, row_key, _) = settings.machine, jax.random.split(key, 3)
    stage = 1 + jnp.sum(step >= jnp.array(_CURRICULUM_STEPS))
    longest = None
    if settings.curriculum:
        longest = stage * machine.code_cells // 12
    states = random_states(machine, state_key, settings.batch_size, longest)
    if settings.close_calls and machine.instruction != "reverse":
        states = with_close_calls(machine, jax.random.fold_in(key, 3), states, settings.close_calls)
    if settings.blank_memory and machine.instruction != "reverse":
        states = with_blank_memory(jax.random.fold_in(key, 4), states, settings.blank_memory)
    rows, weights = scored_rows(settings, states, row_key)
    following = interpreter.step(machine, states)
    if rows is not None:
        following = jnp.take_along_axis(following, rows, axis=1)
    return Examples(states, rows, following - machine.lowest, weights)


def scored_rows(
    settings: SubleqSettings, states: States, key: PRNGKeyArray
) -> tuple[Rows | None, Float[Array, "batch rows"]]:
    """The positions to score (None for all), and their weights.

    The pc and cell b are always scored. A sample of the other cells stands for them all, which
    leaves the loss unbiased and lets the last block skip most positions.
    """
    machine, written = settings.machine, interpreter.decode(states).b[:, None] + 1
    if machine.instruction == "reverse":
        return None, jnp.ones(states.shape)
    if isinstance(settings.scored_cells, str):
        position = jnp.arange(machine.positions)[None]
        return None, jnp.where((position == 0) | (position == written), settings.changed_weight, 1)
    others = jax.random.randint(key, (len(states), settings.scored_cells), 1, machine.cells)
    rows = jnp.hstack([0 * written, written, others + (others >= written)])
    stands_for = (machine.cells - 1) / settings.scored_cells
    weights = [settings.changed_weight] * 2 + [stands_for] * settings.scored_cells
    return rows, jnp.broadcast_to(jnp.array(weights), rows.shape)
