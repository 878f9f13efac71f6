"""What a release offered keeps working: its names, and the folders that it wrote.

Each archive in released/ holds a tiny sweep of each study, without its report, from the first
release of that format. Never write one again: add another.
"""

import inspect
import operator
import tarfile

import jax
import numpy as np
import pandas as pd
import pytest
from support import RELEASED, assert_trees_close

import repuniv_jax
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._pipeline.cohorts import make_cohorts
from repuniv_jax._store import checkpoints
from repuniv_jax._store.folder import FORMAT_VERSION


def test_names_keep_their_parameters_and_new_ones_are_optional():
    for line in (RELEASED / "names.txt").read_text().splitlines()[1:]:
        name, *released = line.split()
        public = operator.attrgetter(name)(repuniv_jax)
        if released:
            parameters = inspect.signature(public).parameters.values()
            now = [x for x in parameters if x.kind != x.VAR_KEYWORD]
            assert [x.name for x in now[: len(released)]] == released, name
            assert all(x.default is not x.empty for x in now[len(released) :]), name


@pytest.mark.parametrize("package", ["groups", "subleq", "stats", "figures", "study"])
def test_every_public_name_is_on_record(package):
    recorded = {line.split()[0] for line in (RELEASED / "names.txt").read_text().splitlines()}
    public = {f"{package}.{name}" for name in getattr(repuniv_jax, package).__all__}
    assert public - recorded == set()


@pytest.mark.parametrize("study", ["group", "subleq"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_opens_whole(version, study, tmp_path):
    with tarfile.open(RELEASED / f"format{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    results = repuniv_jax.load(folder := tmp_path / study)
    table = pd.read_csv(folder / "runs.csv")
    assert list(results.runs) == list(table)

    measured = jax.jit(results.task().measure)(results.params(0), results.data(0))
    np.testing.assert_allclose(measured["test_loss"], table.test_loss[0], rtol=1e-4)

    _, checkpoint = checkpoints.restore(folder / "checkpoints", pytest.fail)
    (cohort,) = make_cohorts(configure(folder / "config.yaml", {}), checkpoint)
    assert_trees_close(cohort.state.params, results.params())

    repuniv_jax.figures.write_report(results, folder / "report.html")
    assert repuniv_jax.run_sweep(folder / "config.yaml", out=folder).summary == results.summary

    # Findings on mechanism need runs that succeeded, and must do without the later variables.
    accuracy = "test_acc" if study == "group" else "step_acc"
    results.runs[accuracy] = results.metrics[accuracy][:, -1] = 1.0
    repuniv_jax.figures.write_report(results, folder / "report.html")
    assert "no mechanism to report" not in (folder / "report.html").read_text()


@pytest.mark.parametrize("change", [{"activation": "gelu"}, {"batch_size": 4}, {"init_noise": 1}])
def test_a_released_folder_had_the_defaults_of_later_settings(change, tmp_path):
    with tarfile.open(RELEASED / "format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with pytest.raises(repuniv_jax.InputError, match=f"holds a sweep with {min(change)}="):
        repuniv_jax.run_sweep(tmp_path / "group/config.yaml", out=tmp_path / "group", **change)


def test_a_released_folder_extends_to_what_one_sweep_would_give(tmp_path):
    with tarfile.open(RELEASED / "format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    config, more = tmp_path / "group/config.yaml", {"seeds": 3, "steps": 14}
    before = repuniv_jax.load(config.parent).params(step=0)
    # Versions of XLA round the tails of a normal draw differently.
    assert_trees_close(repuniv_jax.initialize(config)[0], before, 1e-5)
    expected = repuniv_jax.train(config, **more)
    extended = repuniv_jax.run_sweep(config, out=config.parent, **more)
    assert_trees_close(extended.params(), expected, 1e-3)


@pytest.mark.parametrize("study", ["group", "subleq"])
def test_a_released_checkpoint_goes_onto_the_devices_and_back_unchanged(study, tmp_path):
    with tarfile.open(RELEASED / "format1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    _, checkpoint = checkpoints.restore(tmp_path / study / "checkpoints", pytest.fail)
    (cohort,) = make_cohorts(configure(tmp_path / study / "config.yaml", {}), checkpoint)
    packed = cohort.learner.packed(cohort.state)
    assert len(jax.tree.leaves(packed)) < len(jax.tree.leaves(cohort.state))
    assert_trees_close(cohort.learner.unpacked(packed, axis=1), cohort.state)
