"""The native kernel against the definition of the loss, differentiated in float64."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from support import assert_trees_close, finish, python

from repuniv_jax import InputError, train
from repuniv_jax.subleq import SubleqTask
from repuniv_jax.subleq._model import kernel
from repuniv_jax.subleq._model.loss import draw_examples, loss_on

pytestmark = [
    pytest.mark.usefixtures("cpu_backend"),
    pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler"),
]
SMALL = {"machine": "8x5bit", "d_model": 32, "n_heads": 2, "n_layers": 1, "d_mlp": 7}
# Between them: a last group of states that is not full, every remainder of a tile, a position that
# is scored twice, and more scored rows than positions.
CASES = [
    {"n_layers": 2, "batch_size": 19},
    {"norm": "layer", "activation": "gelu", "batch_size": 5, "scored_cells": 11},
    {"norm": "rms", "activation": "square", "batch_size": 1, "instruction": "reverse"},
]
KEY = jax.random.key(0)


def random_weights(task):
    """Unlike fresh ones, they have biases, and norms that are not all ones."""
    random = np.random.default_rng(0)
    shapes, _ = jax.eval_shape(task.init, KEY, KEY)
    return jax.tree.map(
        lambda x: np.float32(random.normal(size=x.shape) * len(x) ** -0.5 + (x.ndim == 1) / 3),
        shapes,
    )


def native_gradient(task, params):
    task.load_kernel()
    return jax.jit(jax.value_and_grad(task.kernel_loss))(params, {}, KEY, 0)


def check(settings):
    task = SubleqTask(**SMALL | settings)
    params = random_weights(task)
    examples = jax.device_get(jax.jit(draw_examples, static_argnums=0)(task, KEY, 0))
    value, ours = jax.device_get(native_gradient(task, params))
    with jax.enable_x64():
        exact = jax.jit(jax.value_and_grad(lambda x: loss_on(task, x, examples, KEY)))
        defined, theirs = jax.device_get(exact(jax.tree.map(np.float64, params)))
    assert value == pytest.approx(defined, rel=1e-5)
    for tree in (ours, theirs):  # a key's bias moves all scores alike, so its gradient is noise
        for layer in range(task.n_layers):
            assert np.abs(tree[f"block{layer}"].pop("b_K")).max() < 1e-5
    assert_trees_close(ours, theirs, 2e-5)


@pytest.mark.parametrize("settings", CASES)
def test_gradients_match_float64(settings):
    check(settings)


def test_a_bad_weight_shows_in_the_gradient():
    task = SubleqTask(**SMALL | CASES[0])
    params = random_weights(task)
    params["block0"]["W_Q"][3, 3] = np.nan
    assert np.isnan(native_gradient(task, params)[1]["W_U"]).all()


def test_bad_sizes_and_indices_never_reach_the_loop():
    task = SubleqTask(**SMALL, batch_size=2)
    task.load_kernel()
    examples = jax.device_get(jax.jit(draw_examples, static_argnums=0)(task, KEY, 0))
    weights = kernel._in_the_kernels_order(task, random_weights(task))
    stream, flat = np.zeros((2, 9, 32), "f4"), np.concatenate([np.ravel(x) for x in weights])
    for message, case in (
        ("sizes do not agree", (stream, flat[1:], examples)),
        ("does not exist", (stream, flat, examples._replace(rows=examples.rows + 9))),
        ("does not exist", (stream, flat, examples._replace(labels=examples.labels - 32))),
    ):
        with pytest.raises(Exception, match=message):
            jax.block_until_ready(kernel._gradient(task, *case))


@pytest.mark.thorough
def test_a_stack_of_variants_trains_as_with_xla():
    settings = SMALL | {"activation": ["relu", "gelu"], "instruction": ["subleq", "addleq"]}
    settings |= {"seeds": 1, "steps": 4, "batch_size": 8, "optimizer": "adamw", "eps": 1e-3}
    ours, xla = (train("subleq", kernel=name, **settings) for name in ("native", "xla"))
    for tree in (ours, xla):
        del tree["block0"]["b_K"]
    assert_trees_close(ours, xla, 1e-4)
    assert (ours["W_U"] != xla["W_U"]).any()


@dataclass(frozen=True)
class OwnLoss(SubleqTask):
    def loss(self, params, data, key, step):
        return 2 * super().loss(params, data, key, step)


@pytest.mark.parametrize("settings", [{"n_heads": 8}, {"dropout": 0.1}, {"task": OwnLoss()}])
def test_it_is_refused_where_it_would_compute_something_else(settings):
    with pytest.raises(InputError, match="no kernel serves"):
        train("subleq", kernel="native", steps=1, **settings)


@pytest.mark.thorough
def test_it_is_clean_under_the_sanitisers():
    queries = (["c++", f"-print-file-name=lib{name}.so"] for name in ("asan", "stdc++"))
    runtimes = [subprocess.check_output(query, text=True).strip() for query in queries]
    if not runtimes[0].startswith("/"):
        pytest.skip("needs GCC's sanitisers")
    environment = os.environ | {
        "CXX": """sh -c 'c++ "$@" -O1' -""",  # which builds in half the time
        "CXXFLAGS": "-fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    script = (
        f"import runpy; x = runpy.run_path({__file__!r}); list(map(x['check'], x['CASES'][:2]))"
    )
    with python("-c", script, env=environment, fresh=True) as process:
        finish(process)
