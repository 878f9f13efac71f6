"""What is compiled, how often, and where it is kept."""

import logging
import os
import re
from collections import Counter

import jax
import numpy as np
import pytest
from support import TINY_GROUP, TINY_SUBLEQ, assert_trees_close, started, words

from repuniv_jax import load, run_sweep
from repuniv_jax._core.networks import draw_weights
from repuniv_jax._device import compiling
from repuniv_jax._pipeline.fingerprints import forget_traces
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._model.weights import RandomMatrices
from repuniv_jax.subleq import SubleqTask
from repuniv_jax.subleq._model.transformer import Transformer


@pytest.fixture
def compilations(caplog, monkeypatch):
    """Runs a sweep, and names what it compiled. Nothing may go round `compiling.build`."""
    built, build = [], compiling.build

    def noting(jitted, *arguments, effort):
        built.append(jitted.__name__)
        return build(jitted, *arguments, effort=effort)

    monkeypatch.setattr(compiling, "build", noting)
    monkeypatch.setattr("repuniv_jax._pipeline.reporting.write_page", lambda *_: None)

    def sweep(*recipe, **settings):
        built.clear(), caplog.clear(), forget_traces()
        with caplog.at_level(logging.WARNING):
            run_sweep(*recipe, steps=2, **settings)
        logged = re.findall(r"Finished XLA compilation of jit\((.*?)\)", caplog.text)
        assert sorted(logged) == sorted(built)
        return sorted(built)

    jax.random.key(0)  # the one eager step: `inputs` is given a key
    jax.config.update("jax_log_compiles", True)  # a `with` would not reach the analysis's threads
    yield sweep
    jax.config.update("jax_log_compiles", False)


@pytest.mark.thorough
def test_a_grid_compiles_what_one_arm_does_and_shows_progress(compilations, tmp_path, capsys):
    one = compilations(out=tmp_path / "one", seeds=2, **TINY_GROUP)
    arms = {"two": {"lr": [0.1, 0.2], "weight_decay": [0, 1]}, "three": {"seeds": 3}}
    (recipe := tmp_path / "arms.yaml").write_text(f"seeds: 2\narms: {arms}")
    assert compilations(recipe, out=tmp_path / "many", **TINY_GROUP) == one
    assert len(one) == len(set(one)) > 2
    assert "batch 1 of 5: irreps and cosets, run 1 of 2" in capsys.readouterr().out


@pytest.mark.thorough
def test_instruction_sets_share_every_program(compilations, few_states, tmp_path):
    settings = TINY_SUBLEQ | {"d_mlp": 9, "seeds": 1, "optimizer": "adamw", "batch_size": 4}
    built = compilations("subleq", instruction="subleq,addleq,subneg", out=tmp_path, **settings)
    # The hand-built network has a shape of its own.
    repeated = Counter(built) - Counter(set(built))
    assert repeated <= Counter(["attention", "located"])
    assert load(tmp_path).task(1).instruction == "addleq"


def test_analysis_false_stops_after_training_and_the_same_command_finishes(tmp_path, capsys):
    settings = TINY_GROUP | {"seeds": 2, "steps": 5, "out": tmp_path}
    trained = run_sweep(analysis=False, **settings)
    assert "without analysis=false" in capsys.readouterr().out
    assert (tmp_path / "runs.csv").exists() and trained.metrics.step[-1] == 5
    assert "fve_hidden" not in trained.runs and not (tmp_path / "report.html").exists()
    finished = run_sweep(**settings)
    assert "step 5/5" not in capsys.readouterr().out
    assert "fve_hidden" in finished.runs and (tmp_path / "report.html").exists()
    assert run_sweep(analysis=False, **settings).summary == finished.summary


def run_with_home(home, out, **settings):
    own = {k: x for k, x in os.environ.items() if not k.startswith(("JAX_COMP", "JAX_PERS", "XDG"))}
    arguments = words(seeds=1, steps=2, analysis=False, out=out, **settings)
    with started("toy", *arguments, env=own | {"HOME": str(home)}) as process:
        output, errors = process.communicate(timeout=300)
    assert process.returncode == 0 and "Warning" not in errors, output + errors
    assert ("every sweep compiles anew" in output) == home.is_file()
    return {path: path.stat().st_mtime_ns for path in home.rglob("*-cache")}


@pytest.mark.thorough
def test_the_users_cache_is_on_by_default_and_can_be_turned_off(tmp_path):
    home = tmp_path / "home"
    assert not run_with_home(home, tmp_path / "off", compilation_cache=False)
    first = run_with_home(home, tmp_path / "first")
    assert any("advance" in path.name for path in first)
    assert run_with_home(home, tmp_path / "second") == first

    for time_of_use in home.rglob("*-atime"):  # as a full disk leaves it
        time_of_use.unlink()
    assert run_with_home(home, tmp_path / "third", optimizer="sgd").keys() - first.keys()


def test_a_home_that_cannot_be_written_is_no_error(tmp_path):
    (home := tmp_path / "home").touch()  # a file, since permissions do not stop root
    run_with_home(home, tmp_path / "out")
    assert load(tmp_path / "out").runs.final_step[0] == 2


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (RandomMatrices(GroupTask(**TINY_GROUP)), []),
        (RandomMatrices(GroupTask(group="S3", model="transformer")), []),
        (Transformer(SubleqTask(**TINY_SUBLEQ, norm="layer")), [np.zeros((1, 9), int)]),
    ],
    ids=["mlp", "transformer", "subleq"],
)
def test_weights_are_drawn_as_flax_draws_them(model, inputs):
    key = jax.random.key(3)
    ours = jax.jit(lambda key: draw_weights(model, key, *inputs))(key)
    # The last bit depends on which products the compiler fuses.
    assert_trees_close(ours, jax.jit(model.init)(key, *inputs)["params"], 2e-7)
