"""Each part of a study is optional, and no study's details reach another."""

import inspect
import json
import re
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from support import TINY_GROUP, Regression, released_columns

import repuniv_jax
from repuniv_jax import InputError, groups, load, run_sweep, study, train
from repuniv_jax._core.optional_parts import OPTIONAL_PARTS

QUICK = {"seeds": 2, "steps": 20, "verbose": False}


@dataclass(frozen=True)
class Subclass(groups.GroupTask):
    def measure(self, params, data):
        return super().measure(params, data) | {"overlap": jnp.sum(params["W_a"] * params["W_b"])}


@dataclass(frozen=True)
class WithGoal(Regression):
    goal = study.Goal("fitted", "train_loss", 2.0, falling=True)


@dataclass(frozen=True)
class WithAnalysis(Regression):
    def analyse(self, trained):
        sizes = np.abs(trained.params["layer"]["W"]).sum((1, 2))
        return study.labelled({"size_of_W": sizes}, ["run"], {})


@pytest.mark.parametrize("kind", [groups.GroupTask, Subclass])
def test_a_studys_task_from_python_gets_its_whole_analysis_and_report(kind, tmp_path):
    """The subclass has a measure with the name of a variable of the other study."""
    results = run_sweep(task=kind(**TINY_GROUP), out=tmp_path, **QUICK)
    assert released_columns("group") - {"init_seed", "split_seed"} <= set(results.runs)
    assert results.task() == kind(**TINY_GROUP)
    assert load(tmp_path).task() == groups.GroupTask(**TINY_GROUP)
    assert ("overlap" in results.runs) == (kind is Subclass)
    page = (tmp_path / "report.html").read_text()
    assert "No network learned to multiply" in page and "Key overlaps" not in page


def test_an_own_tasks_fields_make_a_grid(tmp_path):
    results = run_sweep(task=Regression(), size=[4, 6], analysis=False, out=tmp_path, **QUICK)
    assert results.runs["size"].tolist() == [4, 4, 6, 6]
    assert [results.params(row)["layer"]["W"].shape for row in (0, 2)] == [(4, 4), (6, 4)]


def test_a_goal_alone_gives_times_statistics_a_sentence_and_a_figure(tmp_path):
    results = run_sweep(task=WithGoal(), lr=[1e-6, 0.1], out=tmp_path, **QUICK | {"steps": 100})
    loss = results.metrics.train_loss.to_pandas()
    expected = [min(row.index[row <= 2], default=np.nan) for _, row in loss.iterrows()]
    np.testing.assert_equal(results.runs.goal_step.to_numpy(float, na_value=np.nan), expected)
    slow, quick = json.loads((tmp_path / "summary.json").read_text())["statistics"]["arms"].values()
    assert (slow["time_to_goal"]["censored"], quick["time_to_goal"]["events"]) == (2, 2)
    page = (tmp_path / "report.html").read_text()
    assert "2 of 2 fitted" in page and '<img alt="Time to the goal"' in page


def test_an_analysis_needs_no_other_part(tmp_path):
    results = run_sweep(task=WithAnalysis(), out=tmp_path, **QUICK)
    expected = np.abs(results.params()["layer"]["W"]).sum((1, 2))
    np.testing.assert_allclose(results.runs.size_of_W, expected)


def test_an_edited_compare_is_applied_anew(tmp_path):
    found = [1.0]

    class WithComparison(Regression):
        def compare(self, params, analysis, each_run):
            return study.labelled({"mine": np.full(2, found[0])}, ["run"], {})

    run_sweep(task=WithComparison(), out=tmp_path, **QUICK)
    found[0] = 2.0
    assert run_sweep(task=WithComparison(), out=tmp_path, **QUICK).runs.mine.tolist() == [2, 2]


def test_every_optional_part_is_documented():
    documented = re.findall(r"^ {4}(\w+): ", inspect.getdoc(study.Task), re.MULTILINE)
    assert sorted(documented) == sorted(OPTIONAL_PARTS)


@pytest.mark.parametrize("setting", [{"dry_run": True}, {"out": "x"}, {"checkpoint_every": 1}])
def test_train_refuses_what_it_would_ignore(setting):
    with pytest.raises(InputError, match=f"cannot honour {next(iter(setting))}"):
        train("paper", **setting)


def test_the_framework_has_no_word_of_a_study():
    package = Path(repuniv_jax.__file__).parent
    lists_and_reexports = {"_config/registry.py", "figures.py"}
    having = {
        path.relative_to(package).as_posix()
        for path in [*package.rglob("*.py"), *package.rglob("*.jinja")]
        if re.search("irrep|subleq|k_off", path.read_text(), re.IGNORECASE)
    }
    assert {x for x in having if not x.startswith(("groups/", "subleq/"))} == lists_and_reexports
