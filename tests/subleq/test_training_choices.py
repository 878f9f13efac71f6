"""Where training starts, and which states it and the report single out."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from support import assert_trees_close, take, text_of

import repuniv_jax
from repuniv_jax import subleq
from repuniv_jax.study import pick_arm
from repuniv_jax.subleq._analysis.states import STATE_KINDS, state_kinds
from repuniv_jax.subleq._computer.sampling import with_blank_memory, with_close_calls
from repuniv_jax.subleq._report.exactness import verdict

SHAPE = {"machine": "15x5bit", "d_model": 16, "d_mlp": 8}
TASK = subleq.SubleqTask(**SHAPE)


@pytest.fixture(scope="module")
def states():
    return np.array(jax.jit(lambda: subleq.random_states(TASK.machine, jax.random.key(0), 1024))())


def test_runs_start_from_the_hand_built_weights_or_the_same_circuit_rescaled(states):
    starts = {"init": ["constructed", "Rescaled"], "init_noise": [0, 1e-6]}
    stack, _ = repuniv_jax.initialize("subleq", seeds=1, **starts, **SHAPE)
    assert_trees_close(take(stack, 0), subleq.construct(TASK))
    accuracy = jax.jit(partial(subleq.step_accuracy, TASK))
    built, noisy, rescaled, rescaled_noisy = (accuracy(take(stack, x), states) for x in range(4))
    assert built == rescaled == rescaled_noisy == 1 and noisy < 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": "S3"}, "this task has no such weights"),
        ({"task": "subleq", **SHAPE, "n_layers": 2}, "at least n_layers 4"),
        ({"task": "subleq", **SHAPE, "machine": "8x12bit"}, "beyond 11 bits"),
    ],
)
def test_a_network_that_cannot_be_built_by_hand_is_refused(settings, message, tmp_path):
    with pytest.raises(repuniv_jax.InputError, match=f"init=constructed: .*{message}"):
        repuniv_jax.run_sweep(init="constructed", out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.thorough
def test_the_report_tells_a_kept_circuit_from_one_that_is_lost_or_diverges(few_states, tmp_path):
    arms = {"kept": {"lr": 1e-12}, "lost": {"lr": 1e-2}, "diverged": {"init_noise": 1e6}}
    arms["diverged"]["stop_after"] = 1
    settings = SHAPE | {"machine": "8x5bit", "optimizer": "sgd", "steps": 1, "warmup_steps": 0}
    results = repuniv_jax.run_sweep(
        "subleq", init="rescaled", arms=arms, seeds=1, clip=None, out=tmp_path, **settings
    )
    runs, page = results.runs.set_index("arm"), text_of(tmp_path / "report.html")
    assert runs.diverged.tolist() == [False, False, True] and np.isnan(runs.s_off["diverged"])
    assert "1 could do it at the start, and lost that" in page and "training changes" not in page
    assert "an R² of 1.00, against 1.00 at step 0" in page
    assert "exact states" in page and "exact programs" not in page  # 8x5bit has no programs
    fit = results.analysis.quadratic_fit_of.sel(run="kept_seed0")
    assert fit.sel(network="trained") > 0.99 and fit.sel(network="untrained") < 0.9
    kept = results.summary["statistics"]["arms"]["kept"]["among_learned"]
    assert len(kept["agreement"]) == 2
    for agreement in kept["agreement"].values():
        assert agreement["with_constructed"]["value"] > 0.98

    failed = pick_arm(results, "diverged")
    stopped = replace(failed, runs=failed.runs.assign(goal_step=0))
    assert "Raise stop_after" in " ".join(verdict([stopped])) and "stop_after ended" not in page


def operands(state):
    pc, *memory = state.tolist()
    a, b = memory[pc : pc + 2]
    return pc, a, b, memory[b] - memory[a]


def test_kinds_of_state(states):
    for state, found in zip(states, np.array(state_kinds(TASK.machine, states)), strict=True):
        pc, a, b, difference = operands(state)
        expected = {
            "aliased operands": a == b,
            "saturation": not -16 <= difference <= 15,
            "overwritten code": b < 12,
            "unaligned pc": pc not in (0, 3, 6, 9, 12),
            "operand in the instruction": bool({a, b} & {pc, pc + 1, pc + 2}),
            "result near zero": a != b and difference in (-1, 0, 1),
        }
        expected["none of these"] = not any(expected.values())
        assert dict(zip(STATE_KINDS, found, strict=True)) == expected


def test_close_calls_change_one_cell_of_some_states_towards_an_edge():
    machine, key = subleq.make_machine("8bit"), jax.random.key(0)
    plain = np.array(jax.jit(lambda: subleq.random_states(machine, key, 2000))())
    close = np.array(jax.jit(lambda: with_close_calls(machine, jax.random.key(1), plain, 0.5))())
    assert not subleq.is_halted(machine, close).any()
    assert np.abs(close.astype(float) + 0.5).max() < 128
    rows, positions = np.nonzero(plain != close)
    assert 700 < len(rows) < 1050
    assert positions.tolist() == [operands(state)[2] + 1 for state in plain[rows]]
    differences = np.abs([operands(state)[3] for state in close[rows]])
    assert np.mean(differences <= 1) > 0.15 and np.mean(abs(differences - 128) <= 16) > 0.15


def test_blank_memory_zeroes_only_what_the_step_does_not_read(states):
    blank = np.array(jax.jit(with_blank_memory)(jax.random.key(1), states, 0.5))
    assert [operands(x) for x in blank] == [operands(x) for x in states]
    following = (np.array(subleq.step(TASK.machine, x))[:, 0] for x in (blank, states))
    np.testing.assert_array_equal(*following)
    is_changed = blank != states
    assert not blank[is_changed].any() and 0.35 < is_changed.any(axis=1).mean() < 0.55
    assert np.mean((blank[:, 1:] != 0).sum(axis=1) <= 5) > 0.15
