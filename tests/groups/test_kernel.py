"""The native kernel against float64, and what happens where it cannot be had."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

import cloudpickle
import jax
import numpy as np
import pytest
from scipy.special import ndtr
from support import TINY_GROUP, assert_trees_close, finish, python, run, words

from repuniv_jax import InputError, load, run_sweep, train
from repuniv_jax._device import native
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._model import kernel
from repuniv_jax.groups._model.folded import FoldedMLP

pytestmark = [
    pytest.mark.usefixtures("cpu_backend"),
    pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler"),
]
SIZES = [(order, width) for order in (2, 17, 129) for width in (1, 7, 100)]
QUICK = TINY_GROUP | {"seeds": 2, "analysis": False}
LOAD = """
import pathlib, sys
from repuniv_jax._device import native
source, cached = map(pathlib.Path, sys.argv[1:])
library = native._load(source, native._compiler_command(), cached)
assert library.answer() == 42
"""


def native_gradient(activation, network, examples):
    kernel.load(GroupTask())
    return jax.device_get(
        jax.jit(kernel.cpu_gradient, static_argnums=0)(activation, network, examples)
    )


def exact_gradient(activation, network, examples):
    (from_a, from_b), unembed = (np.float64(x) for x in network)
    a, b, ab = examples
    x, rows = from_a[a] + from_b[b], np.arange(len(a))
    neurons, slopes = {
        "relu": (np.maximum(x, 0), x > 0),
        "square": (x**2, 2 * x),
        "gelu": (x * ndtr(x), ndtr(x) + x * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)),
    }[activation]
    logits = neurons @ unembed.T
    odds = np.exp(logits - logits.max(1, keepdims=True))
    errors = odds / odds.sum(1, keepdims=True) / len(a)
    errors[rows, ab] = 0
    errors[rows, ab] = -errors.sum(1)
    d_inputs = np.zeros((2, *unembed.shape))
    for table, index in zip(d_inputs, (a, b), strict=True):
        np.add.at(table, index, errors @ unembed * slopes)
    return FoldedMLP(d_inputs, errors.T @ neurons)


def random_case(order, width, pairs=203):
    rng = np.random.default_rng([order, width])
    weights = rng.normal(size=(2, order, width)), rng.normal(size=(order, width)) / width**0.5
    return FoldedMLP(*map(np.float32, weights)), rng.integers(
        order, size=(3, pairs), dtype=np.int32
    )


def check_every_size(activation):
    for order, width in SIZES:
        case = activation, *random_case(order, width)
        assert_trees_close(native_gradient(*case), exact_gradient(*case), 1e-5)


@pytest.mark.parametrize("activation", ["relu", "gelu", "square"])
def test_gradients_match_float64_on_awkward_sizes(activation):
    check_every_size(activation)


@pytest.mark.parametrize("margin", [5, 10, 15, 20, 25])
@pytest.mark.parametrize(("order", "width"), SIZES)
def test_gradients_match_float64_where_every_answer_is_sure(order, width, margin):
    network, examples = random_case(order, width)
    # Neuron 0 is always 1, and gives the one correct class its margin.
    network.from_inputs[..., 0], examples[2] = 0.5, order // 2
    network.unembed[:] *= 0.3
    network.unembed[order // 2, 0] += margin
    ours, exact = (f("relu", network, examples) for f in (native_gradient, exact_gradient))
    assert 0 < np.abs(exact.unembed).max() < 1e3 * np.exp(-margin)
    assert_trees_close(ours, exact, 1e-5)


@pytest.mark.parametrize("bad", [-1, 17])
def test_an_index_outside_the_group_never_reaches_the_loop(bad):
    network, examples = random_case(17, 7)
    examples[2, -1] = bad
    with pytest.raises(Exception, match="outside the group"):
        native_gradient("relu", network, examples)


def test_sizes_that_disagree_never_reach_the_loop():
    network, examples = random_case(17, 7)
    for case in (
        (network._replace(unembed=network.unembed[1:]), examples),
        (network, examples[:2]),
    ):
        with pytest.raises(Exception, match="sizes do not agree"):
            native_gradient("relu", *case)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("table", [0, 1])
def test_a_bad_weight_spreads_in_its_own_run_alone(poison, table):
    network, examples = random_case(17, 7)
    stack = jax.tree.map(lambda x: np.stack([x, x]), network)
    stack[table][0, ..., 3, 3] = poison
    kernel.load(GroupTask())
    found = jax.vmap(lambda x: kernel.cpu_gradient("relu", x, examples))(stack)
    assert not np.isfinite(found.unembed[0]).all()
    assert_trees_close(
        FoldedMLP(*(x[1] for x in found)), native_gradient("relu", network, examples)
    )


def runtime_of(sanitiser):
    query = ["c++", f"-print-file-name=lib{sanitiser}.so"]
    return subprocess.run(query, capture_output=True, text=True).stdout.strip()


@pytest.mark.thorough
def test_it_is_clean_under_the_sanitisers():
    if not runtime_of("asan").startswith("/"):
        pytest.skip("needs GCC's sanitisers")
    environment = os.environ | {
        "CXX": """sh -c 'c++ "$@" -O1' -""",  # which builds in half the time
        "CXXFLAGS": "-fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": f"{runtime_of('asan')} {runtime_of('stdc++')}",
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    script = f"import runpy; runpy.run_path({__file__!r})['check_every_size']('gelu')"
    with python("-c", script, env=environment, fresh=True) as process:
        finish(process)


@pytest.mark.parametrize("mapping", ["loop", "vmap"])
def test_training_agrees_with_xla(mapping):
    settings = TINY_GROUP | {"group": "S4", "seeds": 3, "steps": 10, "lr": 1e-3}
    ours = train(kernel="native", seed_mapping=mapping, **settings)
    assert_trees_close(ours, xla := train(kernel="xla", **settings), 1e-5)
    assert any((ours[name] != xla[name]).any() for name in ours)


def test_a_sweep_says_its_kernel_and_resumes_on_either(tmp_path, capsys):
    whole = run_sweep(steps=20, out=tmp_path / "whole", **QUICK)
    assert whole.summary["kernel"] == "native" and "Kernel: native." in capsys.readouterr().out
    for name, tolerance in (("native", 0), ("xla", 1e-4)):
        run_sweep(steps=10, out=tmp_path / name, **QUICK)
        resumed = run_sweep(steps=20, out=tmp_path / name, kernel=name, **QUICK)
        assert "Resuming from step 10" in capsys.readouterr().out
        assert resumed.summary["kernel"] == name
        assert_trees_close(resumed.params(), whole.params(), tolerance)


@dataclass(frozen=True)
class OwnLoss(GroupTask):
    def loss(self, params, data, key, step):
        return 2 * super().loss(params, data, key, step)


@pytest.mark.parametrize(
    "settings",
    [{"group": "S3", "model": "transformer"}, {"embedding_grad": "matmul"}, {"task": OwnLoss()}],
)
def test_what_it_does_not_compute_is_refused(settings):
    with pytest.raises(InputError, match="kernel=native: no kernel serves"):
        train(kernel="native", **settings)


def test_it_computes_only_in_float32():
    with pytest.raises(InputError, match="serves only precision=float32"):
        train(kernel="native", precision="mixed", **TINY_GROUP)


def test_inherited_flags_cannot_change_what_is_built(monkeypatch):
    def macros():
        command = [*native._compiler_command(), "-dM", "-E", "-x", "c++", os.devnull]
        return set(native._run(command).splitlines())

    ours = macros()
    monkeypatch.setenv("CXXFLAGS", "-O3 -ffast-math" + " -march=nocona" * (not native._IS_ARM))
    assert macros() == ours


@dataclass(frozen=True)
class Crashing(GroupTask):
    def load_kernel(self):
        return None

    def kernel_loss(self, params, data, key, step):
        os._exit(9)


def test_a_kernel_that_ends_its_process_does_not_cost_the_training():
    settings = {"task": Crashing(**TINY_GROUP), "seeds": 1, "steps": 2}
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with pytest.warns(match=r"failed in a trial \(exit status 9\)"):
        assert_trees_close(train(**settings), train(kernel="xla", **settings))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"CXX": "no-such-compiler"}, "no C++ compiler"),
        ({"CXXFLAGS": "-Dffi=+ -Wfatal-errors"}, "could not build"),
        ({"CXX": """sh -c 'c++ "$@" -ffast-math' -"""}, "its gradient is wrong"),
    ],
)
@pytest.mark.thorough
def test_without_it_auto_says_so_and_native_refuses(change, reason, tmp_path):
    arguments, environment = words(**QUICK, steps=2, out=tmp_path / "out"), os.environ | change
    if "wrong" not in reason:  # whose trial is slow, and is refused by the same line
        assert reason in run("sweep", *arguments, "kernel=native", status=2, env=environment)
        assert not (tmp_path / "out").exists()
    assert re.search(f"Kernel: xla.*{re.escape(reason)}", run("sweep", *arguments, env=environment))
    assert load(tmp_path / "out").summary["kernel"] == "xla"


def test_two_builds_at_once_leave_one_library_and_a_damaged_one_is_rebuilt(tmp_path):
    (source := tmp_path / "answer.cc").write_text('extern "C" int answer() { return 42; }')
    loading = "-c", LOAD, source, tmp_path / "kernels/answer.so"
    with python(*loading) as one, python(*loading) as two:
        finish(one), finish(two)
    (library,) = (tmp_path / "kernels").iterdir()
    size = library.stat().st_size
    library.write_bytes(library.read_bytes()[: size // 2])
    with python(*loading) as process:
        finish(process)
    assert library.stat().st_size == size
