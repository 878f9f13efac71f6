"""What trained networks get right: as they are, without a head, and on the way to other weights.

Weights are edited on the host, so that one compiled forward pass answers every question.
"""

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax.study import (
    Measures,
    Params,
    Trained,
    compute,
    interpolate,
    take,
    unstack,
)
from repuniv_jax.subleq._analysis.heads import without_head
from repuniv_jax.subleq._analysis.mistakes import state_kinds
from repuniv_jax.subleq._analysis.paths import FRACTIONS, match_norms
from repuniv_jax.subleq._analysis.suite import first_wrong_visits, has_suite, suite, visited_states
from repuniv_jax.subleq._computer.interpreter import join_instruction, split_instruction
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._computer.sampling import random_states
from repuniv_jax.subleq._model.construction import can_construct, construct
from repuniv_jax.subleq._model.network import Batch, chunk_size, is_exact, with_instruction
from repuniv_jax.subleq._settings import SubleqSettings

PATHS = ("constructed", "norm_matched", "trained")
_QUICK_CHUNKS, _TEST_CHUNKS = 4, 160


def held_out_states(machine: Machine, count: int) -> Batch:
    return random_states(machine, jax.random.key(2), count)


def behaviour(task: SubleqSettings, shape: SubleqSettings, trained: Trained) -> Measures:
    """Accuracies by run. `shape` is `task` without its instruction set."""
    params, (plain, instruction) = trained.params, split_instruction(task.machine)
    states, kinds = compute(_test_states, plain, instruction)
    size = _QUICK_CHUNKS * chunk_size(plain)

    def are_exact(what: str, stack: Params, states: np.ndarray) -> Bool[np.ndarray, "run state"]:
        parts = np.pad(states, ((0, -len(states) % size), (0, 0))).reshape(
            -1, size, plain.positions
        )
        shared = [(instruction, part) for part in parts]
        found = [trained.each_run(what, _is_exact, shape, stack, shared=x) for x in shared]
        return np.hstack(found)[:, : len(states)]

    def accuracy(what: str, stack: Params) -> Float[np.ndarray, "run"]:
        return are_exact(what, stack, states[:size]).mean(axis=1, dtype=np.float32)

    heads = range(task.n_layers * task.n_heads)
    ablated = [accuracy("head ablations", without_head(task, params, head)) for head in heads]
    paths = np.full((len(ablated[0]), len(PATHS), len(FRACTIONS)), np.nan)
    for name, start in _starts_of_paths(task, params).items():
        for place, fraction in enumerate(FRACTIONS):
            between = interpolate(start, params, fraction)
            paths[:, PATHS.index(name), place] = accuracy("interpolation", between)
    is_right = are_exact("held-out states", params, states)
    found = {
        "step_acc": is_right.mean(axis=1, dtype=np.float32),
        "ablated_acc[layer,head]": np.transpose(ablated).reshape(-1, task.n_layers, task.n_heads),
        "path_acc[path,fraction]": paths,
    }
    if task.instruction != "reverse":
        found["states_wrong[state_kind]"] = (~is_right).astype(int) @ kinds
        found["states_tried[state_kind]"] = np.tile(kinds.sum(axis=0), (len(is_right), 1))
    if has_suite(task.machine):
        visited, visits = visited_states(task.machine, suite())
        by_run = [first_wrong_visits(x, visits) for x in are_exact("programs", params, visited)]
        found["first_wrong_step[program]"] = np.array(by_run)
    return found


def _starts_of_paths(task: SubleqSettings, params: Params) -> dict[str, Params]:
    """Those of `PATHS` that exist. A start is a stack, or one network for all."""
    networks, starts = unstack(params), dict[str, Params]()
    built = construct(task) if can_construct(task) else None
    if built is not None and built["W_U"].shape == networks[0]["W_U"].shape:
        matched = [match_norms(built, network) for network in networks]
        starts |= {
            "constructed": built,
            "norm_matched": jax.tree.map(lambda *x: np.stack(x), *matched),
        }
    if len(networks) > 1:
        starts["trained"] = take(params, np.roll(np.arange(len(networks)), -1))
    return starts


def _test_states(plain: Machine, instruction: Int[Array, ""]) -> tuple[Batch, Array]:
    machine = join_instruction(plain, instruction)
    states = held_out_states(machine, _TEST_CHUNKS * chunk_size(plain))
    return states, state_kinds(machine, states)


def _is_exact(
    shape: SubleqSettings, params: Params, instruction: Int[Array, ""], states: Batch
) -> Bool[Array, "batch"]:
    return is_exact(with_instruction(shape, instruction), params, states)
