"""Children share a seed's training up to their fork, and count as one seed."""

import numpy as np
import pytest
from support import TINY_GROUP, Regression, assert_trees_close, take

from repuniv_jax import InputError, figures, run_sweep, stats, train
from repuniv_jax._core.numerics import tracing_for
from repuniv_jax._report.arms import Reporter, arms_of

QUICK = {"seeds": 2, "steps": 12, "devices": 1}


def test_children_part_by_default_and_without_noise_each_is_the_unforked_run():
    forked = TINY_GROUP | QUICK | {"fork_at": 5, "forks": 2}
    plain = take(train(**TINY_GROUP, **QUICK), [0, 0, 1, 1])
    assert_trees_close(train(**forked, fork_noise=0), plain)
    assert (train(**forked)["W_U"] != plain["W_U"]).all()


@pytest.mark.parametrize("seed_mapping", ["loop", "vmap"])
def test_noise_comes_once_at_the_fork_and_differs_between_siblings(seed_mapping):
    still = {
        "task": Regression(size=64),
        "optimizer": "sgd",
        "lr": 1e-12,
        "seed_mapping": seed_mapping,
    }
    W = train(**still, **QUICK, fork_at=[0, 7], forks=2, fork_noise=[0, 0.1])["layer"]["W"]
    by_step = np.reshape(W, (2, 2, 2, 2, -1))  # fork_at, noise, seed, fork
    noise = by_step[:, 1] - by_step[:, 0]
    np.testing.assert_allclose(noise.std(axis=-1), 0.1, rtol=0.15)
    assert np.abs(np.corrcoef(noise[1].reshape(4, -1)) - np.eye(4)).max() < 0.25


def test_an_accelerators_bursts_fork_at_the_same_steps():
    settings = {
        "task": Regression(),
        "fork_at": [3, 7],
        "forks": 2,
        "fork_noise": 0.1,
        "measure_every": 5,
    }
    with tracing_for("gpu"):
        in_bursts = train(**settings, **QUICK)
    assert_trees_close(in_bursts, train(**settings, **QUICK), 1e-5)


def test_a_forked_sweep(tmp_path, monkeypatch):
    settings = {"task": Regression(), "seeds": 3, "measure_every": 2, "devices": 1, "out": tmp_path}
    settings |= {"fork_at": [2, 6], "forks": 2, "verbose": False}
    run_sweep(**settings, steps=8, analysis=False)
    # Siblings end alike only from the later fork, and different seeds never do.
    monkeypatch.setattr(
        Reporter,
        "same_mechanism",
        lambda _, arm: np.equal.outer(*[arm.column("seed")] * 2) * (arm.swept["fork_at"] == 6.0),
    )
    results = run_sweep(**settings, steps=12)
    runs, loss = results.runs, results.metrics.train_loss.to_pandas().values.reshape(2, 3, 2, -1)
    assert runs.fork_at.tolist() == [2] * 6 + [6] * 6 and runs.fork.tolist() == [0, 1] * 6
    for losses, at in zip(loss, (2, 6), strict=True):  # each has its own minibatches from there on
        assert ((losses[:, 0] == losses[:, 1]) == (results.metrics.step.values <= at)).all()
    whole = train(task=Regression(), seeds=3, steps=12, fork_at=[2, 6], forks=2, devices=1)
    assert_trees_close(results.params(), whole, 1e-6)

    arm = arms_of(results)[0]
    assert arm.independent.runs.fork.tolist() == [0] * 3 and arm.share(6) == pytest.approx(
        stats.wilson(3, 3)
    )
    early, late = results.summary["statistics"]["forks"]
    assert (early["siblings"], late["siblings"], late["strangers"], late["seeds"]) == (0, 1, 0, 3)
    np.testing.assert_allclose(
        figures.fork_agreement(results).axes[0].lines[0].get_xydata(), [[2, 0], [6, 1]]
    )
    # Of the 15 ways to pair six runs, one gives the true siblings.
    assert (early["p"], late["p"]) == pytest.approx((1, 1 / 15), abs=0.01)
    assert "Luck could explain" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"forks": 3}, "Give fork_at too"), ({"fork_at": 12}, "no steps after")],
)
def test_a_fork_that_would_not_happen_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        train(**QUICK, **settings)
