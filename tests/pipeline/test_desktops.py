"""A sweep on machines unlike ours. Stand-ins play Windows and a Mac."""

import contextlib
import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import Regression

from repuniv_jax import InputError, load, run_sweep
from repuniv_jax._pipeline import analysis, training
from repuniv_jax._store import checkpoints, folder

TOY = {"seeds": 1, "steps": 4, "measure_every": 2, "checkpoint_every": 0, "devices": 1}


def toy(out, **changes):
    return run_sweep(task=Regression(), out=out, **TOY | {"analysis": False} | changes)


@contextlib.contextmanager
def held_open(path):
    """Once it exists, Windows lets nobody replace or delete it, or move a folder that it is in."""

    def refusing(real):
        def call(*paths, **options):
            if path.exists() and any(path.is_relative_to(x) for x in paths):
                raise PermissionError(13, "Access is denied")
            return real(*paths, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, refusing(getattr(os, name)))
        yield


def assert_is_whole_at(step, out):
    assert pd.read_csv(out / "runs.csv").final_step.tolist() == [step]
    assert load(out).metrics.step[-1] == step
    assert not list(out.rglob("*.damaged")) and not (out / "in-progress").exists()


@pytest.mark.parametrize("name", ["runs.csv", "metrics.nc"])
def test_training_goes_on_while_a_table_is_open(name, tmp_path):
    with held_open(tmp_path / name), pytest.raises(OSError, match=f"{name}.*Close any program"):
        toy(tmp_path)
    assert checkpoints.steps_reached(tmp_path / "checkpoints") == {"seed0": 4}
    toy(tmp_path)
    assert_is_whole_at(4, tmp_path)


def test_a_table_that_is_closed_in_time_costs_nothing(tmp_path, monkeypatch):
    save, open_files = training._save, contextlib.ExitStack()

    def closing_at_the_end(trainer, stacks, *rest):
        if stacks[0].is_finished:
            open_files.close()
        save(trainer, stacks, *rest)

    monkeypatch.setattr(training, "_save", closing_at_the_end)
    with open_files:
        open_files.enter_context(held_open(tmp_path / "runs.csv"))
        toy(tmp_path)
    assert_is_whole_at(4, tmp_path)


def test_an_open_table_is_not_left_without_its_analysis(tmp_path):
    toy(tmp_path)
    with held_open(tmp_path / "runs.csv"), pytest.raises(OSError, match="Close any program"):
        toy(tmp_path, analysis=True)
    held = folder.Folder(tmp_path)
    assert not analysis.holds_analysis(held, held.records())  # so the next command makes both


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return toy(tmp_path_factory.mktemp("finished"), analysis=True).folder


@pytest.mark.parametrize("name", ["runs.csv", "in-progress/report.html"])
def test_an_extension_takes_its_place_once_the_file_is_closed(name, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    with held_open(out / name), pytest.raises(OSError, match="Close any program"):
        toy(out, steps=6, analysis=True)
    assert load(out).runs.final_step.tolist() == [6]
    toy(out, steps=6, analysis=True)
    assert_is_whole_at(6, out)


@pytest.mark.parametrize("name", ["lr\\wd", "runs [1]", "a.__lock", "gs:", "\udce9", "link/../x"])
def test_checkpoints_stay_in_a_folder_whose_path_orbax_would_misread(name, tmp_path):
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/away")
    directory = tmp_path / name / "checkpoints"
    checkpoints.save(directory, checkpoints.Checkpoint([], {"a": np.arange(3)}))
    assert checkpoints.restore(directory, pytest.fail).arrays["a"].tolist() == [0, 1, 2]
    files = [x for x in tmp_path.rglob("*") if x.is_file()]
    assert all(x.is_relative_to(directory.resolve()) for x in files)


def test_a_name_that_the_console_cannot_show_does_not_end_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert toy(tmp_path / "é群").runs.final_step.tolist() == [4]
    assert "é?" in sys.stdout.buffer.getvalue().decode("cp1252")


def test_a_home_that_is_not_known_is_bad_input():
    with pytest.raises(InputError, match="no such home"):
        toy("~no-such-user/runs")


def test_a_folder_that_a_file_manager_has_shown_is_still_empty(tmp_path):
    for name in (".DS_Store", "._.lock", "desktop.ini"):
        (tmp_path / name).touch()
    assert folder.Folder(tmp_path).saved_config() is None


def test_runs_that_the_disk_would_confuse_are_refused(tmp_path, monkeypatch):
    def exists_in_any_case(path):
        return path.name.lower() in map(str.lower, os.listdir(path.parent))  # noqa: PTH208

    records = [folder.Record(f"{x}_seed0", x, "custom", 0, 0, {}, {}) for x in ("Wide", "wide")]
    monkeypatch.setattr(Path, "exists", exists_in_any_case)
    with pytest.raises(InputError, match="cannot tell the runs Wide_seed0 and wide_seed0 apart"):
        folder.Folder(tmp_path).describe({}, records, {}, {})
    assert not list(tmp_path.iterdir())
