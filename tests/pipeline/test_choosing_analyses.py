"""`analysis=` with a list, and adding the rest later."""

import shlex
import shutil

import pytest
import xarray as xr
from support import TINY_GROUP, Regression, text_of

from repuniv_jax import InputError, run_analysis, run_sweep
from repuniv_jax._config.analyses import ANALYSES, analyses
from repuniv_jax.groups import GroupTask

SETTINGS = TINY_GROUP | {"seeds": 2, "steps": 20, "verbose": False}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    trained, whole = (tmp_path_factory.mktemp("sweeps") / name for name in ("trained", "whole"))
    run_sweep(out=trained, analysis=False, **SETTINGS)
    return trained, run_sweep(out=shutil.copytree(trained, whole), **SETTINGS)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("yes", ANALYSES),
        (False, ()),
        ("mechanism", ("mechanism",)),
        ("[Parts, mechanism]", ("mechanism", "function", "inputs", "parts")),
        (["steps"], ("function", "inputs", "steps")),
    ],
)
def test_a_list_is_completed_by_what_it_rests_on(typed, meant):
    assert analyses(typed) == meant == analyses(meant)


def test_an_analysis_that_cannot_run_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="features"):
        run_sweep(analysis="featurs", out=tmp_path / "a", **SETTINGS)
    with pytest.raises(InputError, match="inputs and forward"):
        run_sweep(task=Regression(), analysis="parts", out=tmp_path / "b", verbose=False)
    assert not list(tmp_path.rglob("*.npz"))


def test_analyses_that_are_added_in_turn_give_the_whole(folders, tmp_path, monkeypatch):
    trained, whole = folders
    out = shutil.copytree(trained, tmp_path / "out")
    first = run_sweep(out=out, analysis="parts", **SETTINGS)
    assert "same_parts" in first.analysis and not {"same_features", "share"} & {*first.analysis}
    assert "not asked for: mechanism, steps, features, history." in text_of(out / "report.html")

    second = run_analysis(out, analysis="mechanism", verbose=False)
    assert {"same_parts", "share"} <= {*second.analysis} and "same_features" not in second.analysis

    monkeypatch.setattr(GroupTask, "analyse", None)  # what it found is kept
    last = run_sweep(out=out, **SETTINGS)
    xr.testing.assert_identical(last.analysis, whole.analysis)
    assert (out / "runs.csv").read_text() == (whole.folder / "runs.csv").read_text()
    assert "not asked for" not in text_of(out / "report.html")


def test_the_command_that_adds_the_rest_can_be_copied(folders, tmp_path, capsys):
    out = shutil.copytree(folders[0], tmp_path / ("a long name " * 9).strip())
    run_sweep(out=out, analysis="function", **SETTINGS | {"verbose": True})
    printed = [line for line in capsys.readouterr().out.splitlines() if "python" in line]
    assert shlex.split(*printed) == ["python", "-m", "repuniv_jax.analyze", str(out)]


def test_analyze_finishes_a_folder_that_was_only_trained(folders, tmp_path):
    trained, whole = folders
    found = run_analysis(shutil.copytree(trained, tmp_path / "out"), verbose=False)
    xr.testing.assert_identical(found.analysis, whole.analysis)
    xr.testing.assert_identical(found.metrics, whole.metrics)


def test_only_findings_about_a_run_are_columns(folders):
    _, whole = folders
    assert "room_for_steps" in whole.analysis
    assert not {"room_for_steps", "inputs_compared"} & {*whole.runs}
