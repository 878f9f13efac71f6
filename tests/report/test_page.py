"""The report and its figures, from saved results."""

import re

import numpy as np
import pytest
from bs4 import BeautifulSoup
from support import run, unfinished_copy

from repuniv_jax import InputError, figures

pytestmark = pytest.mark.renders


def page_of(results, tmp_path):
    figures.write_report(results, tmp_path / "report.html")
    return BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser")


def test_a_failed_sweeps_page_looks_different_and_draws_no_mechanism(grid, tmp_path):
    page = page_of(grid.select(train_frac=0.5, weight_decay=0.1), tmp_path)
    assert page.select_one(".verdict.none .headline").text.startswith("No run generalised")
    assert [image["alt"] for image in page("img")] == ["Training curves"]


def test_several_folders_make_one_page_that_stands_alone(two_groups, saved, tmp_path):
    copy = unfinished_copy(saved / "two_groups", tmp_path / "<i>$a_$")
    few = [two_groups.select(group="Dic6"), type(two_groups)(copy).select(0)]
    page = page_of(few, tmp_path)
    assert "<i>$a_$ is unfinished" in page.text and not page("i")
    assert page.select_one(".verdict.some") and "Arms compared" in page.text
    assert all(x.img["src"].startswith("data:") and x.figcaption.text for x in page("figure"))
    assert all(page.find(id=link["href"].removeprefix("#")) for link in page("a"))
    assert len(page.select("nav a")) > 5 and not re.search(r"\b(nan|inf)\b|http", page.text)
    assert len(page.select(".caption")) == len(page.select("h3[id]")) > 3
    hatched = ["hatched runs" in x.text for x in page("figure") if x.img["alt"] == "Irreps by run"]
    assert hatched == [True, False] and page.select("details.folded tr")
    assert "not a sweep folder" in run("report", tmp_path, status=2)


def test_a_figure_names_its_arm_and_counts_only_runs_that_generalised(two_groups, tmp_path):
    figure = figures.irrep_frequencies(two_groups, arm="group=Dic6")
    assert figure.get_suptitle() == "group=Dic6: the 5 of 8 that generalised"
    runs = two_groups.runs.query("group == 'Dic6' and test_acc >= 0.99")
    axes = figure.axes[0]
    shares = [
        np.mean([x.get_text() in keys.split() for keys in runs.key_irreps])
        for x in axes.get_xticklabels()
    ]
    np.testing.assert_allclose([bar.get_height() for bar in axes.patches], shares)
    figure.savefig(tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    for other_study in (figures.key_overlaps, figures.program_table, figures.k_off_by_network):
        with pytest.raises(InputError, match="another task"):
            other_study(two_groups)


def test_a_figure_of_runs_that_failed_says_so(two_groups):
    figure = figures.ablations(two_groups.select(outcome="relapsed"))
    assert figure.get_suptitle().endswith("2 runs, of which none generalised")


def test_the_heat_maps_weakest_cells_are_its_faintest(two_groups):
    shades = figures.irrep_heatmap(two_groups).axes[0].images[0].cmap(np.linspace(0, 1, 9))
    assert (np.diff(shades[:, :3].sum(axis=1)) < 0).all()


def test_the_phase_diagram_and_its_slices(grid, two_groups):
    grokked = grid.runs.grok_step.notna().groupby([grid.runs.train_frac, grid.runs.weight_decay])
    expected = grokked.mean().unstack()
    share, step, irreps = figures.phase_diagram(grid).axes
    np.testing.assert_allclose(share.images[0].get_array(), expected)
    assert step.images[0].get_array().mask.tolist() == (expected < 0.5).values.tolist()
    assert "irreps used" in irreps.get_title() and share.get_xlabel() == "weight_decay"

    curve = figures.phase_diagram(grid.select(weight_decay=1)).axes[0].lines[0]
    np.testing.assert_allclose(curve.get_xydata(), expected[1.0].reset_index())
    with pytest.raises(InputError, match="not a whole grid"):
        figures.phase_diagram(two_groups)
