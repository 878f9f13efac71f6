"""The interpreter and the hand-built network, against upstream's outputs and plain Python."""

import json
from functools import cache, partial

import jax
import numpy as np
import pytest

from repuniv_jax import InputError, subleq
from repuniv_jax.subleq import Machine, SubleqTask, make_machine

pytestmark = pytest.mark.optimised


@cache
def stepper(computer, machine):
    if computer == "interpreter":
        return jax.jit(partial(subleq.step, make_machine(machine)))
    task, params = subleq.constructed_network(machine)
    return partial(jax.jit(partial(subleq.network_step, task)), jax.device_put(params))


def in_chunks(function, states, size):
    padded = np.pad(states, ((0, -len(states) % size), (0, 0)))
    chunks = [function(chunk) for chunk in padded.reshape(-1, size, states.shape[1])]
    return np.concatenate(chunks)[: len(states)]


def python_step(machine, state):
    pc, *memory = state
    if not 0 <= pc <= machine.cells - 3:
        return state
    a, b, c = memory[pc : pc + 3]
    if not (0 <= a < machine.cells and 0 <= b < machine.cells):
        return state
    result = memory[b] + memory[a] if machine.instruction == "addleq" else memory[b] - memory[a]
    if machine.instruction == "subleq-wrap":
        result += machine.values * ((result < machine.lowest) - (result > machine.highest))
    memory[b] = result = max(machine.lowest, min(machine.highest, result))
    jump = {"subneg": result < 0, "subzero": result == 0}.get(machine.instruction, result <= 0)
    return [c if jump else pc + 3, *memory]


@pytest.mark.parametrize("instruction", ["subleq", "subneg", "subzero", "addleq", "subleq-wrap"])
def test_instruction_sets_match_plain_python(instruction):
    machine = Machine(12, 5, instruction)
    states = np.random.default_rng(0).integers(-16, 16, (5000, 13))
    expected = [python_step(machine, state) for state in states.tolist()]
    assert 100 < (expected != states).any(axis=1).sum() < 4900
    np.testing.assert_array_equal(jax.jit(partial(subleq.step, machine))(states), expected)


def test_the_control_reverses():
    assert subleq.step(Machine(8, 5, "reverse"), np.arange(9)).tolist() == list(range(8, -1, -1))


@pytest.mark.parametrize("computer", ["interpreter", "constructed"])
@pytest.mark.parametrize("machine", ["8bit", "16bit"])
def test_reference_steps(reference, computer, machine):
    data = json.loads((reference / f"subleq/vectors_{machine}.json").read_text())

    def state(pc, memory):
        sparse = dict(memory) if machine == "16bit" else dict(enumerate(memory))
        return [pc, *(sparse.get(address, 0) for address in range(data["cells"]))]

    before = np.array([state(x["pc"], x["memory"]) for x in data["vectors"]])
    after = [state(x["next_pc"], x["next_memory"]) for x in data["vectors"]]
    assert len(before) == 300
    np.testing.assert_array_equal(in_chunks(stepper(computer, machine), before, 4), after)


@pytest.mark.filterwarnings("error::UserWarning")  # their states are int64
def test_reference_programs_at_every_step(reference):
    programs = json.loads((reference / "subleq/suite_804.json").read_text())["programs"]
    starts = np.array([[x["pc"], *x["memory"]] for x in programs])
    steps = np.array([x["steps"] for x in programs])
    visited = np.array(subleq.trace(partial(subleq.step, Machine()), starts, steps.max()))
    finals = [[x["final_pc"], *x["final_memory"]] for x in programs]
    np.testing.assert_array_equal(visited[steps, np.arange(804)], finals)

    task, params = subleq.constructed_network()
    theirs = subleq.Suite([x["kind"] for x in programs], [], starts, steps)
    assert (jax.jit(partial(subleq.first_wrong_steps, task, programs=theirs))(params) == -1).all()


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_the_hand_built_network_is_exact_on_random_states(count):
    machine = Machine()
    states = np.array(
        jax.jit(partial(subleq.random_states, machine, count=count))(jax.random.key(0))
    )
    assert not subleq.is_halted(machine, states).any()
    assert (states.min(), states.max()) == (-128, 127) and (states[:, 0] % 3 != 0).any()
    ours = in_chunks(stepper("constructed", "8bit"), states, 200)
    np.testing.assert_array_equal(ours, stepper("interpreter", "8bit")(states))


@pytest.mark.parametrize("programs", [4, pytest.param(200, marks=pytest.mark.slow)])
def test_the_hand_built_network_runs_random_16bit_programs(programs):
    """Until its first mistake a free run visits the interpreter's states, so we check those."""
    rng = np.random.default_rng(0)
    code = rng.integers(384, 416, (programs, 128, 3))
    code = np.where(rng.random(code.shape) < 0.03, rng.integers(0, 416, code.shape), code)
    code[..., 2] = 3 * rng.integers(0, 128, (programs, 128))
    extremes = rng.choice([-32768, -32767, -1, 0, 1, 32766, 32767], (programs, 32))
    data = np.where(
        rng.random((programs, 32)) < 0.5, extremes, rng.integers(-32768, 32768, (programs, 32))
    )
    starts = np.hstack([np.zeros((programs, 1), int), code.reshape(programs, -1), data])
    interpreter = stepper("interpreter", "16bit")
    states = np.unique(np.reshape(subleq.trace(interpreter, starts, 199), (-1, 417)), axis=0)
    assert len(states) > 25 * programs
    ours = in_chunks(stepper("constructed", "16bit"), states, 4)
    np.testing.assert_array_equal(ours, interpreter(states))


@pytest.mark.parametrize("machine", ["8bit", "16bit"])
def test_the_hand_built_blocks_are_sparse(machine):
    _, params = subleq.constructed_network(machine)
    blocks = jax.tree.leaves([params[f"block{layer}"] for layer in range(4)])
    assert 0 < sum(map(np.count_nonzero, blocks)) <= 200


def test_the_hand_built_network_embeds_in_the_baseline():
    task = SubleqTask()
    params, (trained, _) = (
        subleq.construct(task),
        jax.eval_shape(task.init, *[jax.random.key(0)] * 2),
    )
    assert jax.tree.map(np.shape, params) == jax.tree.map(lambda x: x.shape, trained)
    assert (jax.jit(partial(subleq.first_wrong_steps, task))(params) == -1).all()
    with pytest.raises(InputError, match="norm=none"):
        subleq.construct(SubleqTask(norm="layer"))
