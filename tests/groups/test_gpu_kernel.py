"""The GPU kernel as NVRTC compiles it, run by an interpreter, against float64 and its definition.

The interpreter itself refuses a race, a bad address, and a result that is left unwritten.
`make accelerator` runs the slow cases.
"""

import math
import sys

import jax
import jax.numpy as jnp
import numpy as np
import ptx_interpreter
import pytest
from support import TINY_GROUP, assert_trees_close, program_of, take

from repuniv_jax import train
from repuniv_jax._core.numerics import tracing_for, tracing_for_card
from repuniv_jax._device import native
from repuniv_jax._engine import kernels, rounding
from repuniv_jax._engine.kernels import kernel_precision
from repuniv_jax._pipeline import display
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._model import gpu_kernel
from repuniv_jax.groups._model.folded import FoldedMLP

pytestmark = [
    pytest.mark.usefixtures("cpu_backend"),
    pytest.mark.skipif(sys.platform != "linux", reason="the dev extra brings NVRTC only to Linux"),
]
A100, RTX_4090, H100 = 8.0, 8.9, 9.0


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def launch(kernel, runs, stacks):
    """Stands in for `native.launch`."""
    shapes = [x.update(shape=(*runs, *x.shape)) for x in kernel.results]
    ptx, grid = native.compile_to_ptx(kernel), (kernel.blocks, math.prod(runs))

    def interpret(*arguments):
        results = [np.empty(x.shape, x.dtype) for x in shapes]
        arguments = [np.asarray(x) for x in arguments]
        ptx_interpreter.launch(ptx, arguments, results, grid, kernel.threads, kernel.shared_bytes)
        return results

    return jax.pure_callback(interpret, shapes, *stacks)


@pytest.fixture(autouse=True)
def _on_an_h100(monkeypatch):
    monkeypatch.setattr(native, "launch", launch)
    monkeypatch.setattr(kernels, "load_checked", lambda *_: None)
    monkeypatch.setattr(rounding, "AMPERE", np.inf)  # the definition rounds as on a CPU
    with tracing_for("gpu"), tracing_for_card(H100):
        yield


def kernels_gradient(network, examples):
    return gpu_kernel.gradient(network, gpu_kernel.in_strips(len(network.unembed), examples))


def interpreted(*case):
    return jax.device_get(jax.jit(lambda *x: kernels_gradient(*x))(*case))


def float64(network, examples, forward=np.float16, backward=jnp.bfloat16):
    """The loss and its gradient, with each product's factors rounded."""

    def product(form, left, right):
        return np.float64(left.astype(form)) @ np.float64(right.astype(form))

    (from_a, from_b), unembed = network
    a, b, ab = examples
    neurons, rows = np.maximum(from_a[a] + from_b[b], 0), np.arange(len(a))
    logits = product(forward, neurons, unembed.T)
    odds = np.exp(logits - logits.max(1, keepdims=True))
    errors = odds / odds.sum(1, keepdims=True) / len(a)
    loss = -np.log(len(a) * errors[rows, ab]).mean()
    errors[rows, ab] = 0
    errors[rows, ab] = -errors.sum(1)
    d_neurons = product(backward, errors, unembed) * (neurons > 0)
    d_inputs = [product(backward, np.eye(len(unembed))[x].T, d_neurons) for x in (a, b)]
    return loss, FoldedMLP(np.array(d_inputs), product(backward, errors.T, neurons))


def distance(found, expected):
    tables = ((*x.from_inputs, x.unembed) for x in (found, expected))
    return max(np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in zip(*tables, strict=True))


def random_case(order, width, pairs, seed=0):
    rng = np.random.default_rng([order, width, seed])
    weights = rng.normal(size=(2, order, width)), rng.normal(size=(order, width)) / width**0.5
    return FoldedMLP(*map(np.float32, weights)), rng.integers(
        order, size=(3, pairs), dtype=np.int32
    )


def check_against_float64(order, width, pairs):
    case = random_case(order, width, pairs)
    found = interpreted(*case)
    assert distance(found, float64(*case)[1]) < 1e-3, "the gradient is wrong"
    assert distance(found, float64(*case, np.float64, np.float64)[1]) < 2e-2


@pytest.mark.parametrize(
    ("card", "order", "width", "pairs"),
    [
        (A100, 6, 12, 1),
        (RTX_4090, 6, 7, 220),
        (H100, 17, 100, 350),
        slow(A100, 2, 1, 3),
        slow(A100, 113, 100, 1500),
        slow(RTX_4090, 113, 33, 40),
        slow(RTX_4090, 127, 128, 700),
        slow(H100, 6, 7, 900),
        slow(H100, 120, 128, 100),
        slow(H100, 128, 128, 1290),
    ],
)
def test_gradients_match_float64_with_factors_rounded_alike(card, order, width, pairs):
    with tracing_for_card(card):
        check_against_float64(order, width, pairs)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("first_pair / kTilePairs % 2", "0", "with no barrier"),
        slow("(unembed);\n  barrier<kThreads>();", "(unembed);", "nothing has written"),
        slow("min(i, size - 1)", "i", "out of the bounds"),
        slow("if (row < kOrder) *", "if (row < kOrder - 1) *", "never written"),
        slow("(2 * column ^ shuffle)", "2 * column", "in one bank"),
        slow("strip.size ? weight : 0", "strip.size ? weight : weight", "gradient is wrong"),
        slow("is_open[1] ? two[1] : 0", "two[1]", "gradient is wrong"),
        slow('"f"(high), "f"(low)', '"f"(low), "f"(high)', "gradient is wrong"),
        slow('LDMATRIX(".trans")', 'LDMATRIX("")', "gradient is wrong"),
    ],
)
def test_a_planted_fault_fails_that_test(right, wrong, complaint, tmp_path, monkeypatch):
    for name in ("kernel.cu", "warp.cuh"):
        text = gpu_kernel._SOURCE.with_name(name).read_text()
        (tmp_path / name).write_text(text.replace(right, wrong))
    monkeypatch.setattr(gpu_kernel, "_SOURCE", tmp_path / "kernel.cu")
    with pytest.raises(Exception, match=complaint):
        check_against_float64(2, 7, 300)


@pytest.mark.slow
def test_they_match_at_a_loss_near_one_in_a_million():
    # Each a has a neuron that gives its answer, so that every class is sure somewhere.
    network, examples = random_case(113, 128, 800)
    examples[2] = (3 * examples[0] + 1) % 113
    network.from_inputs[..., :113] = 0.01 * network.from_inputs[..., :113] - 0.02
    network.from_inputs[0, np.arange(113), np.arange(113)] = 4
    network.unembed[(3 * np.arange(113) + 1) % 113, np.arange(113)] = 4.75
    loss, expected = float64(network, examples)
    assert 3e-7 < loss < 3e-6
    assert distance(interpreted(network, examples), expected) < 1e-3


@pytest.mark.slow
def test_the_bits_depend_on_no_neighbour_and_no_card():
    cases = [random_case(6, 7, 900, seed) for seed in range(2)]
    alone = interpreted(*cases[1])
    cases[0][0].from_inputs[0, 3, 3] = np.nan
    stacked = jax.jit(jax.vmap(kernels_gradient))(*jax.tree.map(lambda *x: np.stack(x), *cases))
    assert_trees_close(take(stacked, 1), alone)
    assert np.isnan(stacked.unembed[0]).any()
    with tracing_for_card(RTX_4090):  # which has room only for smaller tiles
        assert gpu_kernel.kernel_for(6).shared_bytes < 99 * 1024
        assert_trees_close(interpreted(*cases[1]), alone)


@pytest.mark.slow
def test_it_passes_the_check_that_users_cards_get_and_a_missing_pair_does_not(monkeypatch):
    task = GroupTask(**TINY_GROUP)
    assert kernels.difference_from_definition(task, "mixed") < 1e-4
    in_strips = gpu_kernel.in_strips
    monkeypatch.setattr(gpu_kernel, "in_strips", lambda order, x: in_strips(order, x[:, 1:]))
    assert kernels.difference_from_definition(task, "mixed") > 1e-2


@pytest.mark.slow
def test_training_on_two_devices_agrees_with_the_definition():
    settings = TINY_GROUP | {"precision": "mixed", "seeds": 4, "steps": 4, "measure_every": 2}
    settings |= {"optimizer": "sgd", "lr": 1, "weight_decay": 0, "devices": 2}
    assert_trees_close(train(kernel="native", **settings), train(kernel="xla", **settings), 1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"group": "S6"}, {"d_hidden": 129}, {"activation": "gelu"}, {"batch_size": 8}, {"bias": True}],
)
def test_what_it_does_not_compute_is_left_to_xla(settings):
    assert kernel_precision(GroupTask(**settings)) is None


def test_a_card_before_ampere_is_left_to_xla():
    assert kernel_precision(GroupTask()) == "mixed"
    with tracing_for_card(7.5):
        assert kernel_precision(GroupTask()) is None


@pytest.mark.parametrize(
    ("recipe", "settings", "is_told"),
    [("paper", {}, True), ("fast", {}, False), ("paper", {"precision": "mixed"}, False)],
)
def test_a_long_sweep_is_told_of_mixed(recipe, settings, is_told):
    program, _ = program_of(recipe, seeds=50, **settings)
    assert ("Note: precision=mixed" in display._hint_at_a_kernel(program)) == is_told
