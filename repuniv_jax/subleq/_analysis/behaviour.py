"""What networks get right: as they are, with attention cut, and on the way to other weights.

In a sweep one compiled forward pass answers every question, for any instruction set.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax.study import Measures, Params, Replacements, Trained, compute, ratio, take, unstack
from repuniv_jax.study._shared import along_line, respond
from repuniv_jax.subleq._analysis.states import (
    POINTERS,
    SIZES,
    held_out_states,
    role_positions,
    state_kinds,
)
from repuniv_jax.subleq._analysis.suite import first_wrong_visits, has_suite, suite, visited_states
from repuniv_jax.subleq._computer.interpreter import (
    States,
    is_halted,
    join_instruction,
    split_instruction,
    step,
)
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.construction import can_construct, construct
from repuniv_jax.subleq._model.network import (
    chunk_size,
    forward,
    in_chunks,
    read_out,
    step_accuracy,
)
from repuniv_jax.subleq._settings import RESCALING, SubleqSettings

PATHS = ("constructed", "rescaled", "trained")
FRACTIONS = (0, 0.01, 0.05, *(k / 10 for k in range(1, 10)), 0.95, 0.99, 1)

_PASSES_OF_A_RUN = 130  # roughly, over all of its cuts, paths and states
_DEGREES = {"relu": 1, "square": 2}  # GELU has none, since it changes shape with scale


class _Questions(NamedTuple):
    states: Int[Array, "chunk batch positions"]
    answers: Int[Array, "chunk batch positions"]
    is_halted: Bool[Array, "chunk batch"]
    is_pointer: Bool[Array, "chunk batch pointer positions"]


class _Cut(NamedTuple):
    """What is taken from each head."""

    is_silenced: Bool[np.ndarray, "layer head"]  # its output is zero
    is_blinded: Bool[np.ndarray, "layer head pointer"]  # it carries nothing away from that cell


def behaviour(task: SubleqSettings, shape: SubleqSettings, trained: Trained) -> Measures:
    """Accuracies by run. `shape` is `task` without its instruction set."""
    params, each_run = trained.params, trained.each_run.repeated(_PASSES_OF_A_RUN)
    machine, no_cut = task.machine, _no_cut(task)
    states, kinds = compute(_test_states, *split_instruction(machine))
    (quick,) = _in_parts(machine, states[: SIZES.quick_chunks * chunk_size(machine)])

    def are_exact(what: str, states: np.ndarray) -> Bool[np.ndarray, "run state"]:
        by_part = [
            each_run(what, _is_exact, shape, params, shared=(part, no_cut))
            for part in _in_parts(machine, states)
        ]
        return np.hstack(by_part)[:, : len(states)]

    def accuracy(what: str, stack: Params, cut: _Cut = no_cut) -> Float[np.ndarray, "run"]:
        is_right = each_run(what, _is_exact, shape, stack, shared=(quick, cut))
        return is_right.mean(axis=1, dtype=np.float32)

    def accuracy_under(cuts: _Cut) -> Float[np.ndarray, "run cut"]:
        return np.stack([accuracy("heads", params, cut) for cut in unstack(cuts)], axis=1)

    ablated = accuracy_under(_each_head_silenced(task))
    lost = accuracy("heads", params)[:, None] - accuracy_under(_each_head_blinded(task))

    paths = np.full((len(ablated), len(PATHS), len(FRACTIONS)), np.nan)
    for name, start in _starts_of_paths(task, params).items():
        curves = along_line(functools.partial(accuracy, "interpolation"), start, params, FRACTIONS)
        paths[:, PATHS.index(name)] = curves.T

    is_right = are_exact("held-out states", states)
    found = {
        "step_acc": is_right.mean(axis=1, dtype=np.float32),
        "ablated_acc[layer,head]": ablated.reshape(-1, *no_cut.is_silenced.shape),
        "pointer_need[layer,head,pointer]": lost.reshape(-1, *no_cut.is_blinded.shape),
        "path_acc[path,fraction]": paths,
    }
    if task.instruction != "reverse":
        found["states_wrong[state_kind]"] = (~is_right).astype(int) @ kinds
        found["states_tried[state_kind]"] = np.tile(kinds.sum(axis=0), (len(is_right), 1))
    if has_suite(machine):
        visited, visits = visited_states(machine, suite())
        by_run = [first_wrong_visits(x, visits) for x in are_exact("programs", visited)]
        found["first_wrong_step[program]"] = np.array(by_run)
    return found


def head_ablations(
    task: SubleqSettings, params: Params, states: States
) -> Float[Array, "layer head"]:
    """The step accuracy with each head's output set to zero."""
    asked = _questions(task.machine, in_chunks(task.machine, states))

    def accuracy(cut: _Cut) -> Float[Array, ""]:
        return _is_exact(task, params, asked, cut)[: len(states)].sum() / len(states)

    return jax.lax.map(accuracy, _each_head_silenced(task)).reshape(task.n_layers, task.n_heads)


def _is_exact(
    shape: SubleqSettings, params: Params, asked: _Questions, cut: _Cut
) -> Bool[Array, "state"]:
    def check(chunk: _Questions) -> Bool[Array, "batch"]:
        outputs, _ = respond(functools.partial(forward, shape), params, chunk, _cutting, cut)
        is_right = read_out(shape.machine, outputs) == chunk.answers
        return is_right.all(axis=-1) | chunk.is_halted

    return jax.lax.map(check, asked).ravel()


def _cutting(chunk: _Questions, cut: _Cut) -> tuple[States, Replacements]:
    """The intervention that zeroes the attention which a cut forbids."""
    is_another = ~np.eye(chunk.states.shape[-1], dtype=bool)[None, None]

    def without(own: _Cut, pattern: Float[Array, "batch head query key"]) -> Array:
        is_hidden = (own.is_blinded[None, :, :, None] & chunk.is_pointer[:, None]).any(axis=2)
        is_cut = own.is_silenced[None, :, None, None] | (is_hidden[:, :, None] & is_another)
        return jnp.where(is_cut, 0, pattern)

    replacements = {
        f"blocks.{layer}.attn.hook_pattern": functools.partial(without, own)
        for layer, own in enumerate(unstack(cut))
    }
    return chunk.states, replacements


def _no_cut(task: SubleqSettings) -> _Cut:
    heads = task.n_layers, task.n_heads
    return _Cut(np.zeros(heads, bool), np.zeros((*heads, len(POINTERS)), bool))


def _each_head_silenced(task: SubleqSettings) -> _Cut:
    none = _no_cut(task)
    is_silenced = _each_in_turn(none.is_silenced)
    return _Cut(is_silenced, np.stack([none.is_blinded] * len(is_silenced)))


def _each_head_blinded(task: SubleqSettings) -> _Cut:
    """To each pointer in turn."""
    none = _no_cut(task)
    is_blinded = _each_in_turn(none.is_blinded)
    return _Cut(np.stack([none.is_silenced] * len(is_blinded)), is_blinded)


def _each_in_turn(like: Bool[np.ndarray, "*shape"]) -> Bool[np.ndarray, "turn *shape"]:
    return np.eye(like.size, dtype=bool).reshape(-1, *like.shape)


def _questions(machine: Machine, chunks: Int[Array, "chunk batch positions"]) -> _Questions:
    pointers = jax.vmap(functools.partial(role_positions, machine))(chunks)[..., POINTERS]
    is_pointer = jax.nn.one_hot(pointers, machine.positions, dtype=bool)
    return _Questions(chunks, step(machine, chunks), is_halted(machine, chunks), is_pointer)


def _in_parts(machine: Machine, states: np.ndarray) -> list[_Questions]:
    """Each has as many states as the compiled forward pass takes at once."""
    size = chunk_size(machine)
    spare = -len(states) % (SIZES.quick_chunks * size)
    padded = np.pad(states, ((0, spare), (0, 0)), "edge")
    parts = padded.reshape(-1, SIZES.quick_chunks, size, machine.positions)
    return [compute(_questions_on, *split_instruction(machine), part) for part in parts]


def _questions_on(plain: Machine, instruction: Int[Array, ""], chunks: Array) -> _Questions:
    return _questions(join_instruction(plain, instruction), chunks)


def _test_states(plain: Machine, instruction: Int[Array, ""]) -> tuple[States, Array]:
    machine = join_instruction(plain, instruction)
    states = held_out_states(machine, SIZES.test_chunks * chunk_size(plain))
    return states, state_kinds(machine, states)


def interpolation_curve(
    task: SubleqSettings,
    start: Params,
    end: Params,
    states: States,
    fractions: tuple[float, ...] = FRACTIONS,
) -> Float[Array, "fraction"]:
    """The step accuracy at fractions of the way from `start` to `end`."""
    accuracy = functools.partial(step_accuracy, task, states=states)
    return along_line(accuracy, start, end, jnp.array(fractions, dtype=jnp.float32))


def _starts_of_paths(task: SubleqSettings, params: Params) -> dict[str, Params]:
    """Those of `PATHS` that exist. A start is a stack, or one network for all."""
    starts = {"rescaled": rescaled_copy(task, params)}
    if can_construct(task):
        built = construct(task)
        if built["W_U"].shape == params["W_U"].shape[1:]:
            starts["constructed"] = built
    runs = len(params["W_U"])
    if runs > 1:
        starts["trained"] = take(params, np.roll(np.arange(runs), -1))
    return starts


def rescaled_copy(task: SubleqSettings, params: Params) -> Params:
    """A network, or a stack, with the same function and the same mechanism at another scale."""
    k = RESCALING
    factors = {"W_Q": k, "b_Q": k, "W_K": 1 / k, "b_K": 1 / k, "W_V": k, "b_V": k, "W_O": 1 / k}
    if task.activation in _DEGREES:
        factors |= {"W_in": k, "b_in": k, "W_out": k ** -_DEGREES[task.activation]}
    return jax.tree.map_with_path(lambda path, x: factors.get(path[-1].key, 1) * x, params)


def match_norms(params: Params, like: Params) -> Params:
    """Rescale each array to the norm of its counterpart in `like`. Arrays of zeros stay so."""
    return jax.tree.map(lambda x, y: ratio(x * _norm(y), _norm(x)), params, like)


def _norm(array: Array) -> Float[Array, ""]:
    return (array**2).sum() ** 0.5
