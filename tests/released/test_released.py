"""The folders that each release wrote open whole, and go on.

Each archive in released/ is named after the commit of a release, and holds tiny sweeps that it
wrote, without their reports. Later ones also hold its manual, whose examples test_docs.py runs.
Never write one again: add another.
"""

import importlib.util
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from support import Regression, assert_trees_close, released, text_of

import repuniv_jax
from repuniv_jax import InputError, load, run_sweep
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._pipeline.reconcile import work_for
from repuniv_jax._pipeline.restore import stacks_from
from repuniv_jax._store import checkpoints

RELEASES = ["ac281fd", "bbae046", "d45231c"]
ANALYSED = [(release, study) for release in RELEASES for study in ("group", "subleq")]
QUIETLY = {"verbose": False, "analysis": False, "devices": 1}


@pytest.mark.parametrize(
    ("release", "name"), [*ANALYSED, ("bbae046", "analysed"), ("d45231c", "forked")]
)
def test_a_folder_opens_whole(release, name, tmp_path):
    results = load(folder := released(release, tmp_path) / name)
    table = pd.read_csv(folder / "runs.csv")
    assert list(results.runs) == list(table)
    measured = jax.jit(results.task().measure)(results.params(0), results.data(0))
    np.testing.assert_allclose(measured["test_loss"], table.test_loss[0], rtol=1e-4)


@pytest.mark.parametrize(("release", "name"), ANALYSED)
def test_its_command_rebuilds_the_report_and_changes_no_result(release, name, tmp_path):
    before = load(folder := released(release, tmp_path) / name)
    again = run_sweep(folder / "config.yaml", out=folder, verbose=False)
    assert again.runs.equals(before.runs) and again.analysis.identical(before.analysis)
    assert "No network learned" in text_of(folder / "report.html")
    assert run_sweep(folder / "config.yaml", out=folder, verbose=False).summary == again.summary


@pytest.mark.parametrize(("release", "name"), ANALYSED)
def test_findings_on_mechanism_do_without_later_variables(release, name, tmp_path):
    """These runs are too short to succeed, so they are passed off as having done so."""
    results = load(released(release, tmp_path) / name)
    accuracy = "test_acc" if name == "group" else "step_acc"
    results.runs[accuracy] = results.metrics[accuracy][:, -1] = 1.0
    found = results.select().summary["statistics"]["arms"]["all"]
    repuniv_jax.figures.write_report(results, page := tmp_path / "report.html")
    if name == "group":
        counts = {row["feature"]: row["count"] for row in found["among_generalised"]["irreps"]}
        keys = results.runs.key_irreps.str.split().explode().value_counts().to_dict()
        assert keys and keys.items() <= counts.items()
        assert '<img alt="Irreps by run"' in page.read_text()
    else:
        k_off = results.runs.k_off[0]
        assert found["among_learned"]["means"]["k_off"]["value"] == pytest.approx(k_off)
        assert f"After training, k_off is {k_off:.2f}" in text_of(page)


@pytest.mark.parametrize(("release", "name"), ANALYSED)
def test_a_checkpoint_holds_the_last_weights_and_goes_onto_the_devices(release, name, tmp_path):
    folder = released(release, tmp_path) / name
    checkpoint = checkpoints.restore(folder / "checkpoints", pytest.fail)
    (stack,) = stacks_from(checkpoint, configure(folder / "config.yaml", {}))
    assert_trees_close(stack.state.params, load(folder).params())
    packed = stack.learner.packed(stack.state)
    assert len(jax.tree.leaves(packed)) < len(jax.tree.leaves(stack.state))
    assert_trees_close(stack.learner.unpacked(packed, axis=1), stack.state)


@pytest.mark.parametrize("change", [{"activation": "gelu"}, {"batch_size": 4}, {"init_noise": 1}])
def test_a_folder_had_the_defaults_of_later_settings(change, tmp_path):
    folder = released("ac281fd", tmp_path) / "group"
    with pytest.raises(InputError, match=f"holds a sweep with {min(change)}="):
        run_sweep(folder / "config.yaml", out=folder, **change)


@pytest.mark.parametrize(
    ("release", "name", "more"),
    [
        ("ac281fd", "group", {"seeds": 3, "steps": 14, "analysis": True}),
        ("bbae046", "lengthened", {"steps": 24}),
        ("bbae046", "started", {"steps": 14, "init": "group"}),
        ("d45231c", "group", {"seeds": 3, "steps": 14, "analysis": True}),
        ("d45231c", "forked", {"steps": 14}),
    ],
)
def test_a_folder_extends_to_what_one_sweep_would_give(release, name, more, tmp_path, monkeypatch):
    config = released(release, tmp_path) / name / "config.yaml"
    monkeypatch.chdir(tmp_path)
    plainly = {"devices": 1, "stop_after": None}  # none of these runs is stopped
    expected = repuniv_jax.train(config, **plainly, **more)
    extended = run_sweep(config, out=config.parent, **QUIETLY | more)
    assert_trees_close(extended.params(), expected, 1e-3)
    # Versions of XLA round the tails of a normal draw differently.
    first = repuniv_jax.initialize(config, **plainly)[0]
    assert_trees_close(extended.params(list(range(len(first["W_U"]))), step=0), first, 1e-5)


def needs_vouching(folder):
    """Not under the versions that wrote it, which shows that we still trace as they did."""
    versions = load(folder).summary["versions"]
    return (versions["jax"], versions["optax"]) != (jax.__version__, optax.__version__)


def test_a_task_from_python_resumes(tmp_path):
    settings = {"task": Regression(), "optimizer": optax.adamw, "seeds": 2, "steps": 14}
    settings |= {"snapshots": 2, "measure_every": 10}
    folder = released("bbae046", tmp_path) / "own_task"
    extended = run_sweep(**settings, **QUIETLY, out=folder, same_code=needs_vouching(folder))
    former = {"lr": 0.03, "weight_decay": 1}  # the defaults with which it was begun
    assert_trees_close(extended.params(), repuniv_jax.train(**settings, **former, devices=1), 1e-4)


def test_a_compared_task_from_the_manual_opens_and_extends(tmp_path, monkeypatch):
    folder = released("d45231c", tmp_path) / "compared"
    spec = importlib.util.spec_from_file_location("parity", tmp_path / "manual/examples/parity.py")
    parity = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "parity", parity)
    spec.loader.exec_module(parity)
    before = load(folder, parity.Parity())
    assert list(before.runs) == list(pd.read_csv(folder / "runs.csv"))
    assert before.analysis.same_function.shape == (2, 2)

    settings = {"task": parity.Parity(), "seeds": 3, "steps": 14, "devices": 1}
    settings |= {"snapshots": 2, "measure_every": 10}
    extended = run_sweep(**settings, verbose=False, out=folder, same_code=True)
    assert_trees_close(extended.params(), repuniv_jax.train(**settings), 1e-4)
    assert extended.analysis.same_function.shape == (3, 3)
    assert set(before.analysis) <= set(extended.analysis)


@pytest.mark.parametrize("release", RELEASES)
def test_todays_code_takes_the_steps_that_a_release_took(release, tmp_path):
    """If this or an extension above fails, an update or a model has changed: see `REVISION`."""
    folder = released(release, tmp_path) / "subleq"
    results, today = load(folder), repuniv_jax.train(folder / "config.yaml", devices=1)
    start, moved = results.params(step=0), results.params()
    ours, theirs, first = (ravel_pytree(x)[0] for x in (today, moved, start))
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs - first)


@pytest.mark.parametrize(
    ("release", "name", "change"),
    [("ac281fd", "group", "Muon's update"), ("bbae046", "bfloat16", "how products are rounded")],
)
def test_runs_that_we_now_train_otherwise_stay_and_go_no_further(release, name, change, tmp_path):
    folder = released(release, tmp_path) / name
    if "Muon" in change:
        for path in (folder / "config.yaml", folder / "networks/index.json"):
            path.write_text(path.read_text().replace("adamw", "muon"))
    assert work_for(configure(folder / "config.yaml", {"out": folder})).config.outdated == change
    for more in ({"seeds": 3}, {"steps": 20}):
        with pytest.raises(InputError, match=f"{change} has changed since"):
            run_sweep(folder / "config.yaml", out=folder, **more)


def test_a_folder_that_was_begun_with_the_former_defaults_is_found_by_its_name(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    settings = QUIETLY | {"task": Regression(), "seeds": 1, "steps": 2}
    with monkeypatch.context() as earlier:
        earlier.setattr("repuniv_jax._store.older.REVISION", 3)
        begun = run_sweep(**settings, lr=0.03, weight_decay=1)
    assert run_sweep(**settings).folder == begun.folder
    assert run_sweep(**settings, lr=1e-3, weight_decay=0).folder != begun.folder
