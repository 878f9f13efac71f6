"""Parts from Python go by what they compute, not by their names."""

import shutil
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import optax
import pytest
from support import Regression, assert_trees_close

from repuniv_jax import InputError, run_sweep, train
from repuniv_jax._config import registry
from repuniv_jax._config.sweep_config import configure
from repuniv_jax.study import Study

QUICK = {"seeds": 1, "steps": 20, "devices": 1, "analysis": False, "verbose": False}
PENALTY = {"size": 0.0}


@dataclass(frozen=True)
class Penalised(Regression):
    def loss(self, params, data, key, step):
        return self.error(params, data) + PENALTY["size"] * (params["layer"]["W"] ** 2).sum()


def weighted_sum(weights):
    return lambda params, _: {"sum": (params["layer"]["W"] * weights).sum()}


def sweep(optimizer=None, weights=1, **settings):
    parts = {
        "task": Penalised(),
        "optimizer": optimizer or optax.adam(1e-3),
        "measures": [weighted_sum(np.full((8, 4), weights, np.float32))],
    }
    return run_sweep(**parts | QUICK | settings)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("first"))
        return sweep().folder.resolve()


@pytest.fixture
def folder(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(first.parent, "runs")
    return next(path.relative_to(tmp_path) for path in tmp_path.glob("runs/*"))


def test_equal_parts_find_their_folder_and_others_get_their_own(folder):
    same, other = sweep(), sweep(optax.sgd(0.5))
    assert same.folder == folder != other.folder
    assert same.runs.train_loss[0] != other.runs.train_loss[0]


def test_a_folder_refuses_namesakes_and_goes_on_with_its_own(folder, monkeypatch):
    with pytest.raises(InputError, match="takes a step differently"):
        sweep(optax.adam(2e-3), out=folder)
    with pytest.raises(InputError, match="measures a network differently"):
        sweep(weights=2, out=folder)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="takes a step"):
        patch.setitem(PENALTY, "size", 10.0)
        sweep(out=folder)
    assert sweep().folder == folder
    assert sweep(steps=30, out=folder).runs.final_step.tolist() == [30]


def test_namesakes_make_a_grid(tmp_path):
    optimizers = [optax.adam(1e-3), optax.sgd(0.5)]
    grid = sweep(optimizers, out=tmp_path)
    assert [name[-2:] for name in grid.runs.optimizer] == ["#1", "#2"]
    alone = train(task=Penalised(), optimizer=optimizers[1], seeds=1, steps=20, devices=1)
    assert_trees_close(grid.params([1]), alone, 1e-6)


def test_an_installed_study_that_was_edited_does_not_resume(tmp_path, monkeypatch):
    locations = registry._locations() | {"mine": "mine:STUDY"}
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(STUDY=Study(Penalised)))
    monkeypatch.setattr(registry, "_locations", lambda: locations)
    monkeypatch.chdir(tmp_path)
    first = run_sweep(task="mine", **QUICK)
    assert configure(first.folder / "config.yaml", {}).records == list(first.records.values())
    monkeypatch.setitem(PENALTY, "size", 10.0)
    with pytest.raises(InputError, match="takes a step differently"):
        run_sweep(task="mine", out=first.folder, **QUICK | {"seeds": 2})
    assert run_sweep(task="mine", **QUICK).folder != first.folder


def test_after_an_upgrade_another_optimiser_gets_another_folder(folder, monkeypatch):
    monkeypatch.setattr("repuniv_jax._pipeline.fingerprints._tracing_code", lambda: "later")
    with pytest.raises(InputError, match="same_code=true"):
        sweep(optax.adam(1.01e-3), out=folder)
    assert sweep(optax.adam(1.01e-3)).folder != folder == sweep().folder
