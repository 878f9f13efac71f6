"""The manual's examples give their known answers, and planted controls give theirs."""

import dataclasses
import importlib.util
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from bs4 import BeautifulSoup
from support import assert_trees_close, text_of

from repuniv_jax import InputError, align, load, run_sweep, stats

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
QUESTIONS = ("function", "inputs", "parts")
QUICK = {"devices": 2, "verbose": False}


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    spec.loader.exec_module(sys.modules.setdefault(name, importlib.util.module_from_spec(spec)))
    return sys.modules[name]


Parity = example("parity").Parity


def found_in(results, arm="all"):
    return results.summary["statistics"]["arms"][arm]["similarity"]


def verdicts(results, arm="all"):
    return {kind: x["verdict"] for kind, x in found_in(results, arm)["measures"].items()}


def opening(results):
    page = BeautifulSoup((results.folder / "report.html").read_text(), "html.parser")
    return page.select_one(".verdict").text


@pytest.fixture(scope="module")
def parity(tmp_path_factory):
    out = tmp_path_factory.mktemp("parity")
    return run_sweep(
        task=Parity(), reads=["first", "second"], seeds=4, snapshots=4, out=out, **QUICK
    )


@dataclasses.dataclass(frozen=True)
class Either(Parity):
    """The seed chooses a block, and the run never gets a gradient for the other."""

    def init(self, init_key, data_key):
        params, _ = super().init(init_key, data_key)
        hidden = 3 * jax.random.bernoulli(data_key) + np.arange(3)
        return params | {"visible": jax.numpy.ones(12).at[hidden].set(0)}, {}

    def forward(self, params, x, hook):
        return super().forward(params, x * (params["visible"] > 0), hook)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short(path):
    assert path.read_text().count("\n") < 80


def test_two_blocks_give_one_function_by_two_mechanisms(parity):
    for kind, least, most in (
        ("function", 0.99, 1.001),
        ("inputs", -0.1, 0.1),
        ("parts", -0.1, 0.3),
    ):
        pairs = parity.similarity(kind)
        assert pairs.dims == ("run", "other_run") and list(pairs.run) == list(pairs.other_run)
        np.testing.assert_allclose(np.diag(pairs), 1, atol=1e-4)
        assert ((least < pairs[:4, 4:]) & (pairs[:4, 4:] < most)).all()
    between = parity.summary["statistics"]["similarity_between_arms"]
    assert [x["question"] for x in between] == ["function", "inputs", "features", "parts"]
    assert [x["verdict"] for x in between] == ["the same", *["different"] * 3]
    assert "the same function (1.00), different uses" in opening(parity)

    first = found_in(parity, "reads=first")
    assert verdicts(parity, "reads=first")["inputs"] == "the same" and "split" not in first
    assert first["agree_from"]["function"] > 0
    assert (parity.analysis.reliance[:4, :3].sum("column") > 0.99).all()
    assert parity.select(reads="second").similarity("inputs").shape == (4, 4)
    with pytest.raises(InputError, match="Did you mean parts"):
        parity.similarity("part")


def test_in_one_arm_they_come_out_as_two_families(tmp_path):
    results = run_sweep(task=Either(), seeds=10, steps=400, snapshots=2, out=tmp_path, **QUICK)
    reads_first = results.params()["visible"][:, 0] > 0
    planted = {frozenset(results.runs.run[which]) for which in (reads_first, ~reads_first)}
    assert {frozenset(x["runs"]) for x in found_in(results)["split"]["families"]} == planted
    page = text_of(tmp_path / "report.html")
    assert "2 clear families" in opening(results)
    assert "mostly on columns 0, 1 and 2" in page and "mostly on columns 3, 4 and 5" in page


def clone_of(params, random):
    order, scale = random.permutation(32), random.lognormal(size=32).astype(np.float32)
    first, second = params["Dense_0"], params["Dense_1"]
    return {
        "Dense_0": {name: (x * scale)[..., order] for name, x in first.items()},
        "Dense_1": second | {"kernel": (second["kernel"] / scale[:, None])[order]},
    }


def test_clones_are_the_same_on_all_three_and_untrained_networks_on_none(parity, tmp_path):
    random, task = np.random.default_rng(0), Parity(reads="first")
    for seed in range(3):
        weights = jax.tree.leaves_with_path(clone_of(parity.params(0), random))
        np.savez(tmp_path / f"{seed}.npz", **{f"{x.key}/{y.key}": w for (x, y), w in weights})
    clones = [tmp_path / f"{seed}.npz" for seed in range(3)]
    results = run_sweep(task=task, init=clones, seeds=1, steps=0, out=tmp_path / "out", **QUICK)
    assert results.similarity("geometry").min() < 0.9  # which is why CKA is not the measure
    for kind in QUESTIONS:
        np.testing.assert_allclose(results.similarity(kind), 1, atol=1e-3)
    nulls = {
        k: x["nulls"].get("untrained")
        for k, x in found_in(parity, "reads=first")["measures"].items()
    }
    assert (
        nulls["function"]["high"] < 0.3 > nulls["inputs"]["high"] and nulls["parts"]["high"] < 0.7
    )


def test_aligning_lowers_the_barrier_and_keeps_the_function(parity):
    task, first, second = parity.task(0), parity.params(0), parity.params(1)
    aligned = align(task, first, second)
    assert aligned.after[-1] == pytest.approx(aligned.before[-1], rel=1e-3)
    assert stats.barrier(aligned.after) < stats.barrier(aligned.before) / 3


@pytest.mark.thorough
def test_the_pentagons_are_the_same_up_to_relabelling(tmp_path):
    task = example("superposition").Superposition()
    results = run_sweep(task=task, seeds=6, snapshots=2, out=tmp_path, **QUICK)
    W = load(tmp_path, task).params()[0]
    angles = np.sort(np.arctan2(W[..., 1], W[..., 0]))
    np.testing.assert_allclose(np.degrees(np.diff(angles)), 72, atol=5)
    assert (
        results.similarity("geometry").min() > 0.99 and verdicts(results)["geometry"] == "the same"
    )
    x = np.asarray(task.inputs(jax.random.key(0), 2048)[0])
    assert stats.pairwise_cka(list(x @ W)).min() < 0.7
    assert "layers do have the same geometry" in opening(results)


@pytest.mark.thorough
def test_every_seed_has_induction_heads(tmp_path):
    task = example("induction").Induction()
    results = run_sweep(task=task, seeds=2, steps=300, snapshots=2, out=tmp_path, **QUICK)
    assert (results.runs.induction_share > 0.7).all()
    assert (results.metrics.induction_share.sel(step=0) < 0.3).all()
    assert results.similarity("function").min() > 0.95
    parts = found_in(results)["measures"]["parts"]
    assert results.similarity("steps").min() > 0.8
    assert "untrained" not in found_in(results)["measures"]["steps"]["nulls"]
    assert parts["mean"]["value"] > 0.6 and parts["nulls"]["untrained"]["value"] < 0.2


@pytest.mark.thorough
def test_the_cnn_with_batch_norm_learns_as_a_plain_loop_does_and_resumes(tmp_path):
    digits = example("digits")
    settings = QUICK | {"task": digits.Digits(), "seeds": 2, "analysis": False}
    run_sweep(**settings, steps=250, out=tmp_path / "resumed")
    resumed, whole = (
        run_sweep(**settings, steps=750, out=tmp_path / x) for x in ("resumed", "whole")
    )
    assert_trees_close(resumed.params(), whole.params())

    task, adam = digits.Digits(), optax.adam(1e-3)
    variables, data = task.init(*jax.random.split(jax.random.key(0)))

    def step(carry, key):
        params, statistics, moments = carry
        loss = jax.grad(
            lambda x: task.loss({"params": x, **statistics}, data, key, 0), has_aux=True
        )
        gradient, statistics = loss(params)
        updates, moments = adam.update(gradient, moments)
        return (optax.apply_updates(params, updates), statistics, moments), None

    params = variables.pop("params")
    keys = jax.random.split(jax.random.key(1), 750)
    (params, statistics, _), _ = jax.lax.scan(step, (params, variables, adam.init(params)), keys)
    by_hand = task.measure({"params": params, **statistics}, data)["test_acc"]
    assert by_hand > 0.95 and abs(whole.runs.test_acc.mean() - by_hand) < 0.015
