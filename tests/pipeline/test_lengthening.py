"""Some of a folder's runs trained further than the rest."""

import dataclasses
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml
from support import TINY_GROUP, TINY_SUBLEQ, Regression, assert_trees_close

from repuniv_jax import InputError, load, run_sweep, train
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._engine.stacks import make_stacks
from repuniv_jax._pipeline.restore import checkpoint_of, stacks_from

FIRST = {"task": Regression(), "seeds": 3, "lr": [0.01, 0.02], "steps": 20, "devices": 1}


def sweep(out, **changes):
    return run_sweep(out=out, verbose=False, **FIRST | changes)


@pytest.fixture(scope="module", autouse=True)
def _without_pages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("repuniv_jax._report.page._fits", lambda *_: False)
        yield


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("first"))


@pytest.fixture
def folder(first, tmp_path):
    return Path(shutil.copytree(first.folder, tmp_path / "X"))


def test_some_seeds_then_an_arm_then_all_end_as_if_trained_at_once(first, folder):
    whole = train(**FIRST | {"steps": 60})
    some = sweep(folder, seeds=[0, 2], steps=40)
    assert some.runs.final_step.tolist() == [40, 20, 40] * 2
    assert_trees_close(some.params([1, 4]), first.params([1, 4]))
    assert sweep(folder).runs.equals(some.runs)

    arm = sweep(folder, lr=0.02, steps=60)
    assert arm.runs.final_step.tolist() == [40, 20, 40, 60, 60, 60]
    assert arm.runs.run.equals(first.runs.run)
    with pytest.raises(InputError, match=r"steps=60 already trained for lr=0\.02_seed0, not 50"):
        sweep(folder, lr=0.02, seeds=[0], steps=50)

    assert_trees_close(sweep(folder, steps=60).params(), whole, 1e-6)
    assert "steps_by_run" not in load(folder).config


def test_a_group_sweep_is_analysed_whole_and_its_config_yaml_repeats_it(tmp_path):
    settings = TINY_GROUP | {"out": tmp_path, "verbose": False}
    run_sweep(seeds=3, steps=20, analysis=False, **settings)
    results = run_sweep(seeds=[1], steps=40, **settings)
    assert (
        results.runs.final_step.tolist() == [20, 40, 20] and results.runs.fve_hidden.notna().all()
    )
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["steps_by_run"] == {"seed1": 40}
    again = configure(tmp_path / "config.yaml", {})
    assert [run.settings["steps"] for run in again.runs] == [20, 40, 20]


def test_a_part_of_a_stack_keeps_its_own_variants():
    config = configure("subleq", TINY_SUBLEQ | {"instruction": "subleq,addleq,subneg", "seeds": 1})
    (whole,) = make_stacks(config)
    whole.set_curves({"loss": np.arange(3.0)[:, None]}, [0])
    state = jax.tree.map(lambda x: np.zeros((3, *x.shape), x.dtype), whole.shapes)
    further = dataclasses.replace(config, steps_by_run={config.runs[0].name: 10**6})
    _, part = stacks_from(checkpoint_of([whole], [state]), further)
    instructions = [part.learner.variants[x].instruction for x in part.state.start.variant]
    assert instructions == ["addleq", "subneg"] and part.curves["loss"].tolist() == [[1], [2]]


def test_runs_are_chosen_by_a_mask_and_an_unset_number_is_a_gap(first, tmp_path):
    assert_trees_close(first.params(first.runs.seed == 1), first.params([1, 4]))
    with pytest.raises(InputError, match="a boolean for each of the 6"):
        first.params([True, False])
    grid = sweep(tmp_path, lr=0.01, seeds=1, steps=0, clip=[None, 1.0], analysis=False)
    np.testing.assert_equal(grid.runs["clip"].to_numpy(), [np.nan, 1])
    assert grid.select(clip=None).runs.run.tolist() == ["clip=none_seed0"]
