"""Using a network as a computer."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax.study import (
    Cache,
    Hook,
    InputError,
    Measures,
    Params,
    Replacements,
    cross_entropy,
    full_precision,
    no_hook,
    run_hooked,
)
from repuniv_jax.subleq._computer.interpreter import States, step, unless_halted
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.transformer import Transformer
from repuniv_jax.subleq._settings import SubleqSettings

Outputs = Float[Array, "batch positions outputs"]


def affordable_states(machine: Machine) -> int:
    """As many states as take the attention of 128 on the 8bit machine."""
    return max(4, 128 * 33**2 // machine.positions**2)


def chunk_size(machine: Machine) -> int:
    """How many states an analysis puts through a network at once."""
    return min(128, affordable_states(machine))


def in_chunks(machine: Machine, states: States) -> Int[Array, "chunk batch positions"]:
    """The last is filled up with zeros."""
    size = min(chunk_size(machine), len(states))
    padded = jnp.pad(states, ((0, -len(states) % size), (0, 0)))
    return padded.reshape(-1, size, states.shape[-1])


def module_for(task: SubleqSettings, params: Params) -> Transformer:
    return Transformer(task, outputs=params["W_U"].shape[-1])


@full_precision
def forward(task: SubleqSettings, params: Params, states: States, hook: Hook = no_hook) -> Outputs:
    return jnp.asarray(module_for(task, params).apply({"params": params}, states, hook=hook))


@full_precision
def run_hooked_network(
    task: SubleqSettings, params: Params, states: States, hooks: Replacements = ()
) -> tuple[Outputs, Cache]:
    states = jnp.atleast_2d(jnp.asarray(states))
    if states.ndim != 2 or states.shape[1] != task.machine.positions:
        raise InputError(f"A state is the pc and {task.machine.cells} cells. Give one to a row.")
    return run_hooked(functools.partial(forward, task, params, states), hooks)


def stream_names(task: SubleqSettings) -> list[str]:
    """The hooks on the residual stream: after the embeddings, and after each block."""
    after_blocks = [f"blocks.{layer}.hook_resid_post" for layer in range(task.n_layers)]
    return ["blocks.0.hook_resid_pre", *after_blocks]


@full_precision
def network_step(task: SubleqSettings, params: Params, states: States) -> States:
    """The next states according to the network. Only the halting test is outside it."""
    outputs = forward(task, params, states)
    return unless_halted(task.machine, states, read_out(task.machine, outputs))


def read_out(machine: Machine, outputs: Float[Array, "*batch outputs"]) -> Int[Array, "*batch"]:
    """The values that logits stand for. A single output is the value itself."""
    if outputs.shape[-1] == 1:
        return jnp.round(outputs[..., 0]).astype(int)
    return outputs.argmax(-1) + machine.lowest


def is_exact(task: SubleqSettings, params: Params, states: States) -> Bool[Array, "batch"]:
    """Whether the network gets the whole next state right."""

    def check(chunk: States) -> Bool[Array, "chunk"]:
        return (network_step(task, params, chunk) == step(task.machine, chunk)).all(-1)

    return jax.lax.map(check, in_chunks(task.machine, states)).ravel()[: len(states)]


def step_accuracy(task: SubleqSettings, params: Params, states: States) -> Float[Array, ""]:
    """The share of states whose whole next state is exact."""
    return is_exact(task, params, states).sum() / len(states)


@full_precision
def evaluate(task: SubleqSettings, params: Params, states: States) -> Measures:
    logits = forward(task, params, states)
    labels = step(task.machine, states) - task.machine.lowest
    return {
        "test_loss": cross_entropy(logits, labels).mean(),
        "step_acc": (logits.argmax(-1) == labels).all(-1).sum() / len(states),
    }
