"""With stop_after, each run ends at its own step, and is what it would have been at that step."""

import shutil
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Regression, text_of

from repuniv_jax import InputError, initialize, run_sweep, train
from repuniv_jax._report.arms import Reporter
from repuniv_jax.study import Goal


@dataclass(frozen=True)
class Climb:
    """Its one weight starts at minus the seed's height, and rises by 1 at every step."""

    goal = Goal("arrived", "height", 0)

    def init(self, init_key, data_key):
        return {"w": -jax.random.randint(init_key, (), 1, 30).astype(jnp.float32)}, {}

    def loss(self, params, data, key, step):
        return -params["w"]

    def measure(self, params, data):
        return {"height": params["w"]}


CLIMBING = {"task": Climb(), "optimizer": "sgd", "lr": 1, "beta1": 0, "weight_decay": 0, "seeds": 6}
CLIMBING |= {"measure_every": 4, "snapshots": 3, "stop_after": 5, "verbose": False}


def assert_ends_are_right(results, steps):
    start, measured = results.params(step=0)["w"], results.metrics.step.values
    arrived = [min(measured[measured >= -height], default=np.inf) for height in start]
    ends = [min(measured[measured >= step + 5], default=steps) for step in arrived]
    assert results.runs.final_step.tolist() == ends and len(set(ends)) > 2
    np.testing.assert_array_equal([results.params()["w"], results.runs.height], [start + ends] * 2)
    assert (results.metrics.height.notnull() == (measured <= np.array(ends)[:, None])).all()
    assert [results.snapshot_steps(run)[-1] for run in range(6)] == ends


@pytest.mark.parametrize("placement", [{"devices": 2}, {"devices": 1, "seed_mapping": 4}])
def test_runs_end_apart_and_resume(placement, tmp_path, capsys):
    assert_ends_are_right(run_sweep(**CLIMBING, **placement, steps=24, out=tmp_path), 24)
    results = run_sweep(**CLIMBING, **placement, steps=400, out=tmp_path)
    assert_ends_are_right(results, 400)
    assert results.metrics.step.max() < 50

    (tmp_path / f"networks/seed0/step{results.runs.final_step[0]}.npz").unlink()
    assert_ends_are_right(run_sweep(**CLIMBING, **placement, steps=400, out=tmp_path), 400)
    shutil.rmtree(tmp_path / "checkpoints")
    run_sweep(**CLIMBING | {"verbose": True}, **placement, steps=400, out=tmp_path)
    assert "but the runs are trained" in capsys.readouterr().out


def test_it_needs_a_goal_and_measurements(tmp_path):
    with pytest.raises(InputError, match="needs a goal"):
        run_sweep(task=Regression(), stop_after=5, out=tmp_path / "out")
    with pytest.raises(InputError, match="cannot honour stop_after"):
        train(stop_after=5)
    assert not (tmp_path / "out").exists()


def test_a_sweep_that_once_ended_between_two_measurements_goes_on_as_a_straight_one(tmp_path):
    run_sweep(**CLIMBING, devices=1, steps=22, analysis=False, out=tmp_path)
    results = run_sweep(**CLIMBING, devices=1, steps=400, analysis=False, out=tmp_path)
    assert 22 not in results.metrics.step and not (results.runs.final_step % 4).any()
    again = initialize(task=Climb(), seeds=6, devices=1, init=tmp_path)[0]
    np.testing.assert_array_equal(again["w"], results.runs.height)


def test_another_goal_is_another_sweep(tmp_path, monkeypatch):
    settings = CLIMBING | {"devices": 1, "steps": 24, "analysis": False, "out": tmp_path}
    run_sweep(**settings)
    monkeypatch.setattr(Climb, "goal", Goal("arrived", "height", -3))
    with pytest.raises(InputError, match="ends its runs differently"):
        run_sweep(**settings)


def test_forks_that_ended_before_they_parted_count_for_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Reporter, "same_mechanism", lambda _, arm: np.ones((len(arm), len(arm))))
    forked = CLIMBING | {"seeds": 5, "fork_at": 300, "forks": 2}
    results = run_sweep(**forked, devices=1, steps=400, out=tmp_path)
    assert results.runs.copy_of[1::2].tolist() == results.runs.run[::2].tolist()
    assert "forks" not in results.summary["statistics"]
    assert "5 of 5 runs arrived" in text_of(tmp_path / "report.html")
