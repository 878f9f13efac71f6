"""A SUBLEQ sweep from its settings to its report."""

import json
import re

import numpy as np
import pytest
from support import released_columns, run, text_of

import repuniv_jax
from repuniv_jax.study import Drawing
from repuniv_jax.subleq._report import exactness, heads, paths, places, pointing

pytestmark = [pytest.mark.optimised, pytest.mark.renders]


def figures_in(page):
    return set(re.findall('<img alt="(.*?)"', page))


@pytest.mark.thorough
def test_a_sweep_gives_its_columns_its_report_and_a_computer(few_states, tmp_path):
    small = {"d_model": 16, "d_mlp": 8, "steps": 20, "batch_size": 8, "optimizer": "adamw"}
    small["snapshots"] = 3
    results = repuniv_jax.run_sweep("subleq", out=tmp_path, verbose=False, **small)
    runs, analysis = results.runs, results.analysis
    assert {"programs_passed", *released_columns("subleq")} <= set(runs)
    assert (runs.programs_passed < 804).all() and (runs.k_off != runs.k_off_init).all()
    np.testing.assert_allclose(analysis.k_off_of.sel(network="constructed"), 0.891, atol=1e-3)
    np.testing.assert_array_equal(analysis.path_acc.sel(path="constructed", fraction=0), 1)
    assert (runs.probe_r2_init < 0.05).all() and (runs.probe_r2 != runs.probe_r2_init).all()
    np.testing.assert_array_equal(
        analysis.progress_s_off[:, [0, -1]], runs[["s_off_init", "s_off"]]
    )
    assert (analysis.states_wrong > 0.9 * analysis.states_tried).all()
    page = results.folder.joinpath("report.html").read_text()
    of_any_runs = {"Training curves", "Pointers through training", "Programs", "Time to the goal"}
    assert "No network learned" in page and figures_in(page) <= of_any_runs
    results.runs["step_acc"] = [0.5, 1.0]  # as if one had
    repuniv_jax.figures.write_report(results, file := tmp_path / "learned.html")
    findings = exactness, heads, paths, places, pointing
    titles = {x.title for own in findings for x in vars(own).values() if isinstance(x, Drawing)}
    assert len(titles) > 8 and titles <= figures_in(file.read_text())
    page = text_of(file)
    assert "The heads of seed1" in page and f"After training, k_off is {runs.k_off[1]:.2f}" in page
    curves = repuniv_jax.figures.interpolation_curves(results).axes[0].lines
    drawn = [line.get_ydata().tolist() for line in curves]
    assert analysis.path_acc.sel(run="seed1", path="constructed").values.tolist() in drawn
    assert "scaled by 4 in a way that keeps its function" in page
    assert "2, at pc" in page and "with the hand-built network" in page
    outcome = run("subleq", "add", f"network={tmp_path}", "run=seed1", "format=json")
    assert json.loads(outcome)["first_wrong_step"] == 1
