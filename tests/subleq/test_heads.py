import copy
from functools import partial

import jax
import numpy as np
import pytest
from support import TINY_SUBLEQ, assert_trees_close

from repuniv_jax import subleq
from repuniv_jax.stats import Estimate
from repuniv_jax.study import RunMapper, Trained
from repuniv_jax.subleq._analysis.behaviour import rescaled_copy
from repuniv_jax.subleq._analysis.pointing import random_key_level, welch_bound
from repuniv_jax.subleq._model.construction import SLOTS
from repuniv_jax.subleq._report.paths import _about_interpolation

TASK, BUILT = subleq.constructed_network()
ROLES, SOURCES = subleq.role_names(TASK.machine), subleq.source_names(TASK.machine)
probe = jax.jit(partial(subleq.probe_heads, TASK))


@pytest.fixture(scope="module")
def states():
    return jax.jit(partial(subleq.random_states, TASK.machine, count=128))(jax.random.key(0))


@pytest.fixture(scope="module")
def found():
    return jax.device_get(probe(BUILT))


def test_the_probes_name_the_hand_built_heads_and_ablation_confirms_them(found, states):
    roles = {
        (layer, head): (ROLES[role], SOURCES[found.source[layer, head, role]])
        for layer, head, role in np.argwhere(found.attention > 0.5)
    }
    assert roles.pop((2, 0))[0] == "pc"  # the broadcast, from every position
    assert roles == {
        **{(0, 0): ("a", "pc"), (0, 1): ("b", "pc"), (0, 2): ("c", "pc")},
        **{(1, 0): ("mem[a]", "pc"), (1, 1): ("mem[b]", "pc")},
    }
    accuracy = np.array(jax.jit(partial(subleq.head_ablations, TASK))(BUILT, states))
    assert {tuple(at) for at in np.argwhere(accuracy < 1)} == {*roles, (2, 0)}


def test_ablating_a_head_is_zeroing_its_output_weights():
    task, params = subleq.constructed_network("9x6bit")
    states = np.array(subleq.random_states(task.machine, jax.random.key(0), 40))
    states[:5, 0] = -1  # halted, and so right whatever the network says
    edited = copy.deepcopy(params)
    edited["block1"]["W_O"][task.d_head : 2 * task.d_head] = 0
    expected = jax.jit(partial(subleq.step_accuracy, task))(edited, states)
    assert 5 / 40 <= expected < 1
    assert jax.jit(partial(subleq.head_ablations, task))(params, states)[1, 1] == expected


def test_the_hand_built_pointer_is_a_parabola(found):
    table = found.scores[1, 0, ROLES.index("mem[a]")]
    curve, fit = subleq.score_by_offset(table)
    np.testing.assert_allclose(curve[:-1], -128 * np.arange(-32, 32) ** 2, rtol=1e-5)
    assert fit == pytest.approx(1, abs=1e-4)
    assert subleq.k_off(TASK, BUILT) == pytest.approx(0.891, abs=1e-3)
    assert subleq.s_off(table) == pytest.approx(0.70, abs=0.03)


def test_reference_levels():
    assert subleq.s_off(np.eye(33)) == pytest.approx(1 / 32)
    assert welch_bound(33, 32) == pytest.approx(0.031, abs=1e-3)
    keys = np.random.default_rng(0).normal(size=(200, 33, 16))
    assert subleq.head_k_off(keys).mean() == pytest.approx(random_key_level(16), abs=2e-3)


@pytest.mark.parametrize("change", ["shift", "scale"])
def test_a_change_of_key_basis_moves_k_off_but_not_s_off(change, found, states):
    changed = copy.deepcopy(BUILT)
    for block in (changed["block0"], changed["block1"]):
        if change == "shift":  # no query reads a head's third coordinate
            block["W_K"][SLOTS.index("one"), 2::4] += 4096 * block["W_K"][:, ::4].any(axis=0)
        else:
            block["W_K"][:, ::4] /= 64
            block["W_Q"][:, ::4] *= 64
    assert jax.jit(partial(subleq.step_accuracy, TASK))(changed, states) == 1
    assert abs(subleq.k_off(TASK, changed) - subleq.k_off(TASK, BUILT)) > 0.02
    before, after = (subleq.s_off(x.scores[1, 0, -2]) for x in (found, probe(changed)))
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_interpolation_and_matched_norms(states):
    zeros = jax.tree.map(np.zeros_like, BUILT)
    curve = jax.jit(partial(subleq.interpolation_curve, TASK, fractions=(0, 1)))(
        zeros, BUILT, states
    )
    assert curve.tolist() == [0, 1]
    matched = subleq.match_norms({"w": np.array([3.0, 4.0])}, {"w": np.array([0.0, 10.0])})
    assert matched["w"].tolist() == [6, 8]


@pytest.mark.parametrize(
    ("activation", "norm"), [("relu", "none"), ("square", "rms"), ("gelu", "layer")]
)
def test_a_rescaled_copy_has_the_same_function(activation, norm):
    task = subleq.SubleqTask(**TINY_SUBLEQ, activation=activation, norm=norm)
    params = jax.tree.map(lambda x: x + 0.1, jax.jit(task.init)(*[jax.random.key(0)] * 2)[0])
    copied, run = rescaled_copy(task, params), jax.jit(task.run_with_hooks)
    states = np.arange(18).reshape(2, 9) % 7
    assert_trees_close(run(copied, states), run(params, states), 1e-5)
    assert_trees_close(copied["block0"]["W_V"], 4 * params["block0"]["W_V"])


@pytest.mark.parametrize(
    ("built", "control", "words"),
    [(0, 0, "does not show two"), (0, 1, "does not explain"), (1, 1, "no collapse")],
)
def test_a_collapse_counts_only_if_the_control_has_none(built, control, words):
    lowest = {"constructed": Estimate(built, 0, 1), "rescaled": Estimate(control, 0, 1)}
    _, sentence = _about_interpolation(lowest)
    assert words in sentence


@pytest.mark.thorough
def test_a_head_that_points_and_is_not_needed_is_no_pointing_head(few_states):
    task, params = subleq.constructed_network("9x6bit")
    decoyed = copy.deepcopy(params)
    block = decoyed["block1"]
    # Heads 0 and 7 swap their outputs, and both point at mem[a].
    for name in ("W_Q", "W_K", "W_V"):
        block[name][:, 28:] = block[name][:, :4]
    block["W_O"][28:], block["W_O"][:4] = params["block1"]["W_O"][:4], 0
    stack = jax.tree.map(lambda *x: np.stack(x), params, decoyed)
    found = task.analyse(Trained(stack, {}, None, [0], lambda _: stack, RunMapper()))
    assert (found.head_attention.sel(layer=1, head=0, role="mem[a]") > 0.9).all()
    assert (found.step_acc == 1).all() and (found.pointing_layer == 1).all()
    assert found.pointing_head.values.tolist() == [[0, 1], [7, 1]]
    assert (found.path_acc.sel(path="rescaled", fraction=[0, 1]) == 1).all()
    is_needed = found.ablated_acc.sel(layer=1, head=[0, 7]) < 1
    assert is_needed.values.tolist() == [[True, False], [False, True]]


def test_the_first_wrong_step_is_that_of_a_free_run():
    broken = copy.deepcopy(BUILT)
    broken["W_E"][128 + 7] = broken["W_E"][128 + 8]  # it mistakes 7 for 8
    start = subleq.built_in_program("countdown", TASK.machine, [10]).state[None]
    free, true = (
        subleq.trace(advance, start, 12)[:, 0]
        for advance in (
            partial(subleq.network_step, TASK, broken),
            partial(subleq.step, TASK.machine),
        )
    )
    programs = subleq.Suite(["countdown"], [(10,)], start, np.array([12]))
    assert subleq.first_wrong_steps(TASK, broken, programs) == np.argmax((free != true).any(1)) == 6
