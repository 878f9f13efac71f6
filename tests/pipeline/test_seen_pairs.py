"""A pair that the starting weights were trained on is no test pair."""

import jax
import numpy as np
import pytest
from support import TINY_GROUP, released

from repuniv_jax import InputError, initialize, run_sweep
from repuniv_jax._engine.starting_weights import _brings_weights_along

ROTE = TINY_GROUP | {"weight_decay": 0, "steps": 200, "devices": 1, "verbose": False}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    results = run_sweep(**ROTE, seeds=1, analysis=False, out=tmp_path_factory.mktemp("source"))
    assert results.runs.train_acc[0] == 1 and results.runs.test_acc[0] < 0.3
    return results


@pytest.fixture(scope="module")
def tuned(source, tmp_path_factory):
    settings = ROTE | {"lr": 1e-6, "steps": 1, "init": source.folder, "analysis": False}
    return run_sweep(**settings, seeds=3, out=tmp_path_factory.mktemp("tuned"))


def test_a_network_that_memorised_does_not_generalise_on_another_split(source, tuned):
    task, seen = tuned.task(), source.data(0)["train_mask"]
    for run in range(3):
        logits = np.asarray(task.run_with_hooks(tuned.params(run))).reshape(6, 6, 6)
        is_right, own = logits.argmax(-1) == task.answers, tuned.data(run)["train_mask"]
        assert tuned.runs.test_acc[run] == pytest.approx(is_right[~own & ~seen].mean())
        assert run == 0 or is_right[~own].mean() > tuned.runs.test_acc[run] + 0.3


def test_what_was_seen_is_handed_on_however_the_weights_are(source, tuned, tmp_path):
    def seen(init):
        return np.asarray(
            initialize(**TINY_GROUP, seeds=[1], devices=1, init=init)[1]["seen_mask"][0]
        )

    first, second = source.data(0)["train_mask"], tuned.data(1)["train_mask"]
    tuned.export(1, tmp_path / "net.npz")
    for init in (tuned.folder, tuned.folder / "networks/seed1/step1.npz", tmp_path / "net.npz"):
        assert np.array_equal(seen(init), first | second)
    assert np.array_equal(seen(f"{tuned.folder}@0"), first)
    assert not seen(f"{source.folder}@0").any()

    weights = source.params(0)
    assert seen(weights).all() and seen(lambda fresh: fresh | {"W_a": weights["W_a"]}).all()
    assert np.array_equal(seen(weights | {"train_mask": first}), first)
    assert not seen(lambda fresh: jax.tree.map(lambda x: 2 * x, fresh)).any()


def test_without_the_sources_split_no_generalisation_is_claimed(source, tmp_path, capsys):
    settings = ROTE | {"init": source.params(0), "verbose": True, "train_frac": 0.7}
    results = run_sweep(**settings, seeds=3, out=tmp_path)
    assert results.runs.test_acc.isna().all() and results.runs.grok_step.isna().all()
    assert "generalised" not in set(results.runs.outcome) and not results.runs.diverged.any()
    printed = capsys.readouterr().out
    assert "No pair is known to be held" in printed and "save a train_mask" in printed


def test_an_earlier_releases_test_figures_are_not_built_on_if_they_may_have_leaked(tmp_path):
    folder = released("bbae046", tmp_path) / "started"  # whose copy of its start has no split
    with pytest.raises(InputError, match="give init the sweep that they came from"):
        run_sweep(folder / "config.yaml", out=folder, steps=14)


OLD = np.random.default_rng(0).normal(size=(12, 6)).astype(np.float32)


@pytest.mark.parametrize(
    ("change", "may_be_trained"),
    [
        (lambda w: 0.9 * OLD + 0.1 * w, True),
        (lambda w: w * (abs(OLD) > 0.5), True),
        (lambda w: w.at[:3].set(OLD[:3]), True),
        (lambda w: np.asarray(w) * OLD, True),
        (lambda w: w.at[:3].set(0), False),
        (lambda w: np.asarray(w) / 2, False),
        (lambda w: w @ (np.eye(6) - 1 / 6), False),
        (lambda w: w + jax.random.normal(jax.random.key(0), w.shape), False),
    ],
)
def test_a_function_that_mixes_in_arrays_of_its_own_may_have_seen_any_pair(change, may_be_trained):
    fresh = {"W_U": np.ones((12, 6), np.float32)}
    assert _brings_weights_along(lambda x: {"W_U": change(x["W_U"])}, fresh) == may_be_trained
