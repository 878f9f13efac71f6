"""With stop_after, each run ends at its own step, and is what it would have been at that step."""

import shutil
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Regression

from repuniv_jax import InputError, run_sweep, train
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
