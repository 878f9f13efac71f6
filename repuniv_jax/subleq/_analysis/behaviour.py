"""What trained networks get right: as they are, without a head, and on the way to other weights.

One compiled forward pass answers every question, for any instruction set.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax.study import Measures, Params, Trained, compute, interpolate, take
from repuniv_jax.subleq._analysis.heads import without_head
from repuniv_jax.subleq._analysis.mistakes import state_kinds
from repuniv_jax.subleq._analysis.paths import FRACTIONS, rescaled_copy
from repuniv_jax.subleq._analysis.pointing import POINTERS
from repuniv_jax.subleq._analysis.roles import role_positions
from repuniv_jax.subleq._analysis.suite import first_wrong_visits, has_suite, suite, visited_states
from repuniv_jax.subleq._computer.interpreter import join_instruction, split_instruction, step
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._computer.sampling import random_states
from repuniv_jax.subleq._model.construction import can_construct, construct
from repuniv_jax.subleq._model.network import Batch, chunk_size, read_out, run_hooked_network
from repuniv_jax.subleq._settings import SubleqSettings

PATHS = ("constructed", "rescaled", "trained")
_QUICK_CHUNKS, _TEST_CHUNKS = 4, 160


class _Questions(NamedTuple):
    """As many states, none of them halted, as the compiled forward pass takes at once."""

    states: Int[Array, "chunk batch positions"]
    answers: Int[Array, "chunk batch positions"]
    is_pointer: Bool[Array, "chunk batch pointer positions"]


def held_out_states(machine: Machine, count: int) -> Batch:
    return random_states(machine, jax.random.key(2), count)


def behaviour(task: SubleqSettings, shape: SubleqSettings, trained: Trained) -> Measures:
    """Accuracies by run. `shape` is `task` without its instruction set."""
    params, (plain, instruction) = trained.params, split_instruction(task.machine)
    states, kinds = compute(_test_states, plain, instruction)
    (quick,) = _in_parts(task.machine, states[: _QUICK_CHUNKS * chunk_size(plain)])
    heads = task.n_layers, task.n_heads
    no_cut = np.zeros((*heads, len(POINTERS)), bool)

    def are_exact(what: str, states: np.ndarray) -> Bool[np.ndarray, "run state"]:
        shared = [(part, no_cut) for part in _in_parts(task.machine, states)]
        found = [trained.each_run(what, _is_exact, shape, params, shared=x) for x in shared]
        return np.hstack(found)[:, : len(states)]

    def accuracy(what: str, stack: Params, cut: np.ndarray = no_cut) -> Float[np.ndarray, "run"]:
        found = trained.each_run(what, _is_exact, shape, stack, shared=(quick, cut))
        return found.mean(axis=1, dtype=np.float32)

    ablated = [accuracy("heads", without_head(task, params, x)) for x in range(np.prod(heads))]
    cuts = np.eye(no_cut.size, dtype=bool).reshape(-1, *no_cut.shape)
    lost = accuracy("heads", params) - np.array([accuracy("heads", params, x) for x in cuts])
    paths = np.full((len(ablated[0]), len(PATHS), len(FRACTIONS)), np.nan)
    for name, start in _starts_of_paths(task, params).items():
        for place, fraction in enumerate(FRACTIONS):
            between = interpolate(start, params, fraction)
            paths[:, PATHS.index(name), place] = accuracy("interpolation", between)
    is_right = are_exact("held-out states", states)
    found = {
        "step_acc": is_right.mean(axis=1, dtype=np.float32),
        "ablated_acc[layer,head]": np.transpose(ablated).reshape(-1, *heads),
        "pointer_need[layer,head,pointer]": lost.T.reshape(-1, *no_cut.shape),
        "path_acc[path,fraction]": paths,
    }
    if task.instruction != "reverse":
        found["states_wrong[state_kind]"] = (~is_right).astype(int) @ kinds
        found["states_tried[state_kind]"] = np.tile(kinds.sum(axis=0), (len(is_right), 1))
    if has_suite(task.machine):
        visited, visits = visited_states(task.machine, suite())
        by_run = [first_wrong_visits(x, visits) for x in are_exact("programs", visited)]
        found["first_wrong_step[program]"] = np.array(by_run)
    return found


def _starts_of_paths(task: SubleqSettings, params: Params) -> dict[str, Params]:
    """Those of `PATHS` that exist. A start is a stack, or one network for all."""
    starts, runs = {"rescaled": rescaled_copy(task, params)}, len(params["W_U"])
    built = construct(task) if can_construct(task) else None
    if built is not None and built["W_U"].shape == params["W_U"].shape[1:]:
        starts["constructed"] = built
    if runs > 1:
        starts["trained"] = take(params, np.roll(np.arange(runs), -1))
    return starts


def _in_parts(machine: Machine, states: np.ndarray) -> list[_Questions]:
    (plain, instruction), size = split_instruction(machine), chunk_size(machine)
    padded = np.pad(states, ((0, -len(states) % (_QUICK_CHUNKS * size)), (0, 0)), "edge")
    parts = padded.reshape(-1, _QUICK_CHUNKS, size, machine.positions)
    return [compute(_questions, plain, instruction, part) for part in parts]


def _questions(plain: Machine, instruction: Int[Array, ""], states: Array) -> _Questions:
    machine = join_instruction(plain, instruction)
    pointers = jax.vmap(functools.partial(role_positions, machine))(states)[..., POINTERS]
    is_pointer = jax.nn.one_hot(pointers, machine.positions, dtype=bool)
    return _Questions(states, step(machine, states), is_pointer)


def _test_states(plain: Machine, instruction: Int[Array, ""]) -> tuple[Batch, Array]:
    machine = join_instruction(plain, instruction)
    states = held_out_states(machine, _TEST_CHUNKS * chunk_size(plain))
    return states, state_kinds(machine, states)


def _is_exact(
    shape: SubleqSettings, params: Params, asked: _Questions, is_cut: Bool[Array, "layer head 2"]
) -> Bool[Array, "state"]:
    """Where a head is cut off from a pointer, it carries nothing from that cell to any other."""
    is_another = ~np.eye(shape.machine.positions, dtype=bool)[None, None]

    def check(chunk: _Questions) -> Bool[Array, "batch"]:
        def cut(layer: int, pattern: Float[Array, "batch head query key"]) -> Array:
            is_hidden = (is_cut[None, layer, :, :, None] & chunk.is_pointer[:, None]).any(axis=2)
            return jnp.where(is_hidden[:, :, None] & is_another, 0, pattern)

        layers = range(shape.n_layers)
        hooks = {f"blocks.{x}.attn.hook_pattern": functools.partial(cut, x) for x in layers}
        outputs, _ = run_hooked_network(shape, params, chunk.states, hooks)
        return (read_out(shape.machine, outputs) == chunk.answers).all(-1)

    return jax.lax.map(check, asked).ravel()
