"""Whatever is lost or cut short, a finished result stays until a whole one replaces it."""

import contextlib
import errno
import os
import random
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import Regression, assert_trees_close

from repuniv_jax import InputError, load, run_analysis, run_sweep
from repuniv_jax._config import registry
from repuniv_jax._pipeline import analysis, imported, reporting, training
from repuniv_jax._report import page
from repuniv_jax._store import writing
from repuniv_jax._store.folder import Folder
from repuniv_jax.study import Study, labelled

COLUMNS = ["run", "train_loss", "moved", "data_sum", "final_step"]
FIRST = {"seeds": 2, "steps": 20}
SHARED = {"measure_every": 10, "snapshots": 4, "devices": 1}


@dataclass(frozen=True)
class Analysed(Regression):
    def analyse(self, trained):
        moved = trained.params["layer"]["W"] - trained.snapshot(0)["layer"]["W"]
        found = {"moved": np.abs(moved).sum((1, 2)), "data_sum": trained.data["x"].sum((1, 2))}
        found["snapshots_used"] = np.full(len(moved), len(trained.snapshot_steps))
        return labelled(found, ["run"], {"run": trained.history.run.values})


class Killed(BaseException):
    """Nothing handles it, and so nothing tidies up."""


@pytest.fixture(scope="module", autouse=True)
def _as_one_of_our_studies():
    """So that it goes by its name, is traced once, and draws nothing."""
    locations = registry._locations() | {"analysed": "analysed_study:STUDY"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "analysed_study", SimpleNamespace(STUDY=Study(Analysed)))
        patch.setitem(registry.BUILT_IN, "analysed", locations["analysed"])
        patch.setattr(registry, "_locations", lambda: locations)
        patch.setattr(page, "_fits", lambda *_: False)
        yield
    registry.find_study.cache_clear()


def sweep(out, **settings):
    return run_sweep(task="analysed", out=out, **SHARED | FIRST | settings)


@contextlib.contextmanager
def killed_at(owner, name, call=1):
    """End the sweep just before that call of a function, if it comes to it."""
    real, calls = getattr(owner, name), iter(range(1, 10**6))

    def dying(*arguments, **options):
        if next(calls) == call:
            raise Killed
        return real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(owner, name, dying)
        patch.setitem(SHARED, "checkpoint_every", 0)
        yield


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    made = {}

    def results(**settings):
        key = tuple((FIRST | settings).values())
        if key not in made:
            saving = (
                {"checkpoint_every": 0} if FIRST | settings == FIRST else {}
            )  # so that two are kept
            made[key] = sweep(tmp_path_factory.mktemp("whole"), verbose=False, **settings | saving)
        return made[key]

    return results


@pytest.fixture
def finished(uninterrupted, tmp_path):
    return Path(shutil.copytree(uninterrupted().folder, tmp_path / "X"))


def assert_same(results, expected):
    assert results.summary["finished"] and (results.folder / "report.html").exists()
    assert_trees_close(results.params(), expected.params())
    assert_trees_close(results.data(), expected.data())
    xr.testing.assert_equal(results.metrics, expected.metrics)
    # An extended run also has the snapshots of its first, shorter schedule.
    ours, theirs = (pd.read_csv(x.folder / "runs.csv") for x in (results, expected))
    assert ours.drop(columns="snapshots_used").equals(theirs.drop(columns="snapshots_used"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_killed_extension_leaves_the_finished_result(finished, uninterrupted, capsys):
    before = contents(finished)
    with killed_at(training, "_advance", call=5):
        sweep(finished, steps=100_000)
    assert before.items() <= contents(finished).items()
    assert load(finished / "in-progress").runs.final_step.tolist() == [40, 40]
    assert_same(load(finished), uninterrupted())
    assert_same(sweep(finished), uninterrupted())
    assert "An unfinished extension waits" in capsys.readouterr().out
    with pytest.raises(InputError, match="steps=40 already trained for seed0, not 30"):
        sweep(finished, steps=30)
    assert_same(sweep(finished, steps=60), uninterrupted(steps=60))
    assert not (finished / "in-progress").exists()
    assert "<title>X" in (finished / "report.html").read_text()


def test_a_first_sweep_may_be_shortened_to_any_step_it_has_not_passed(tmp_path, uninterrupted):
    with killed_at(training, "_advance", call=8):
        sweep(tmp_path, steps=100_000)
    assert_same(sweep(tmp_path, steps=60), uninterrupted(steps=60))


@pytest.mark.parametrize("call", [1, 12, 25])
def test_a_replacement_that_is_cut_short_is_read_and_completed(call, finished, uninterrupted):
    with killed_at(reporting, "complete_replacement"):
        sweep(finished, seeds=3)
    with killed_at(writing, "_share", call):
        writing.complete_replacement(Folder(finished))
    assert (finished / "in-progress").exists()
    assert_trees_close(load(finished).params(), uninterrupted(seeds=3).params())
    assert_same(sweep(finished, seeds=3), uninterrupted(seeds=3))


def test_without_checkpoints_nothing_is_retrained_in_silence(finished, uninterrupted, capsys):
    shutil.rmtree(finished / "checkpoints")
    before = contents(finished)
    sweep(finished)
    assert "Compiling" not in capsys.readouterr().out and contents(finished) == before
    (finished / "analysis.nc").unlink()
    assert_same(sweep(finished), uninterrupted())
    assert "Compiling" not in capsys.readouterr().out
    assert_same(sweep(finished, steps=60), uninterrupted(steps=60))
    assert "training starts again from step 0" in capsys.readouterr().out


def test_an_extension_rebuilds_what_it_can_and_names_the_rest(finished, uninterrupted, capsys):
    networks, steps = finished / "networks", load(finished).snapshot_steps()
    for lost in ("seed0/data.npz", "seed0/step0.npz", "seed1/step20.npz"):
        (networks / lost).unlink()
    (networks / f"seed1/step{steps[1]}.npz").write_bytes(b"PK")
    extended = sweep(finished, steps=60)
    assert_same(extended, uninterrupted(steps=60))
    for step in (0, 20):
        assert_trees_close(extended.params(step=step), uninterrupted().params(step=step))
    assert f"without these steps: networks/seed1/step{steps[1]}.npz." in capsys.readouterr().out


def test_earlier_weights_never_stand_in_for_the_last(finished):
    last = finished / "networks/seed0/step20.npz"
    last.rename(last.with_name("step20 copy.npz"))
    with pytest.raises(InputError, match=r"step20\.npz is missing"):
        load(finished).params(0)
    with pytest.raises(InputError, match=r"step20\.npz is missing"):
        run_analysis(finished, out=finished.parent / "analysis")
    assert sweep(finished).snapshot_steps(0)[-1] == 20


@pytest.mark.parametrize("name", ["runs.csv", "config.yaml"])
def test_every_edit_is_kept_whatever_comes_next(name, tmp_path, capsys):
    sweep(tmp_path, analysis=False)
    edits = []
    for following in (
        {"analysis": False, "steps": 30},
        {"steps": 30},
        {"steps": 30},
        {"steps": 40},
    ):
        edits.append((tmp_path / name).read_text() + f"# note {len(edits)}\n")
        (tmp_path / name).write_text(edits[-1])
        sweep(tmp_path, **following)
        assert f"written anew: {name}" in capsys.readouterr().out
        assert "# note" not in (tmp_path / name).read_text()
    assert sorted(path.read_text() for path in tmp_path.glob("*.damaged")) == sorted(edits)


def test_adding_a_seed_leaves_the_other_runs_results_alone(finished, uninterrupted):
    longer = sweep(finished, steps=100).runs
    more = sweep(finished, steps=100, seeds=3).runs
    at_once = SHARED["snapshots"]
    assert more[:2].equals(longer) and longer.snapshots_used[0] > at_once == more.snapshots_used[2]


def test_a_checkpoint_that_cannot_be_deleted_stops_nothing(finished, uninterrupted, monkeypatch):
    def busy(path, **_):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), path)

    with monkeypatch.context() as as_on_nfs:
        as_on_nfs.setattr(os, "rmdir", busy)
        sweep(finished, steps=40)
        extended = sweep(finished, steps=60)
    assert_same(extended, uninterrupted(steps=60))


def test_an_edited_config_yaml_is_not_taken_for_what_was_trained(finished):
    config = finished / "config.yaml"
    config.write_text(config.read_text().replace("lr: 0.03", "lr: 0.01"))
    with pytest.raises(InputError, match=r"lr=0\.03, not 0\.01"):
        run_sweep(config, out=finished)


def test_an_analysis_is_replaced_only_by_one_with_the_same_networks(tmp_path, uninterrupted):
    source, out = tmp_path / "source", tmp_path / "out"
    shutil.copytree(uninterrupted().folder, source)
    run_analysis(source, out=out)
    sweep(source, steps=60)
    with killed_at(imported, "write_report"):
        run_analysis(source, out=out)
    assert_trees_close(load(out).params(), uninterrupted().params())
    (source / "networks/seed0/step10.npz").unlink()
    again = run_analysis(source.rename(tmp_path / "moved"), out=out)
    assert_trees_close(again.params(), uninterrupted(steps=60).params())
    assert 10 not in again.snapshot_steps(0) and 10 in again.snapshot_steps(1)

    sweep(source, steps=60, lr=0.01)  # other networks, under the same path and names
    with pytest.raises(InputError, match="those of another seed0"):
        run_analysis(source, out=out)
    assert load(out).runs.equals(again.runs)


MOMENTS = [
    (training, "_advance"),
    (training, "write_tree"),
    (analysis, "write_dataset"),
    (reporting, "write_page"),
    (writing, "_share"),
    (writing, "_discard"),
]


def harm(folder, chance):
    """Delete or damage a file. Each kind is as likely as any other, however many there are."""
    patterns = ["*.json", "*.yaml", "*.csv", "*.nc", "*.html", "networks/*.json", "*/*/*.npz"]
    patterns += ["checkpoints/*/manifest.json", "checkpoints/*/arrays/**/d/*", "in-progress/*.*"]
    files = sorted(x for x in folder.glob(chance.choice(patterns)) if x.is_file())
    if not files:
        return
    victim = chance.choice(files)
    content = victim.read_bytes()
    victim.unlink()
    if left := chance.choice([None, "nothing", "half"]):
        victim.write_bytes(content[: len(content) // 2 if left == "half" else 0])


@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_of_mishaps_ends_in_the_uninterrupted_result(seed, finished, uninterrupted):
    chance, asked = random.Random(seed), FIRST
    for _ in range(4):
        standing = load(finished).runs
        wanted = chance.choice([asked, asked | {"steps": 60}, asked | {"seeds": 3}])
        if chance.random() < 0.6:
            with killed_at(*chance.choice(MOMENTS), call=chance.choice([1, 1, 2, 3])):
                sweep(finished, **wanted)
            results = load(finished)
            assert results.summary["finished"]
            either = standing, uninterrupted(**wanted).runs
            assert any(results.runs[COLUMNS].equals(x[COLUMNS]) for x in either)
        harm(finished, chance)
        assert_same(sweep(finished, **wanted), uninterrupted(**wanted))
        asked = wanted
