"""The report and its figures, from saved results."""

import re

import matplotlib as mpl
import numpy as np
import pytest
from bs4 import BeautifulSoup
from support import run, unfinished_copy

from repuniv_jax import InputError, figures
from repuniv_jax.study import Question

pytestmark = pytest.mark.renders


def page_of(results, tmp_path):
    figures.write_report(results, tmp_path / "report.html")
    return BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser")


def test_a_failed_sweeps_page_looks_different_and_draws_no_mechanism(grid, tmp_path):
    page = page_of(grid.select(train_frac=0.5, weight_decay=0.1), tmp_path)
    assert page.select_one(".verdict.none .headline").text.startswith("No network learned")
    assert [image["alt"] for image in page("img")] == ["Training curves"]


def test_several_folders_make_one_page_that_stands_alone(two_groups, saved, tmp_path):
    copy = unfinished_copy(saved / "two_groups", tmp_path / "<i>$a_$")
    few = [two_groups.select(group="Dic6"), type(two_groups)(copy).select(0)]
    page = page_of(few, tmp_path)
    assert "<i>$a_$ is unfinished" in page.text and not page("i")
    assert page.select_one(".verdict.some") and "Arms compared" in page.text
    assert all(x.img["src"].startswith("data:") and x.figcaption.text for x in page("figure"))
    assert all(page.find(id=link["href"].removeprefix("#")) for link in page("a"))
    assert not re.search(r"\b(nan|inf)\b|http", page.text)
    assert [x.text for x in page.select("nav a")][:3] == list(Question)[:3]
    assert all(table.find_parent("details") for table in page("table"))
    hatched = ["hatched runs" in x.text for x in page("figure") if x.img["alt"] == "Irreps by run"]
    assert hatched == [True, False]
    assert "not a sweep folder" in run("report", tmp_path, status=2)


def test_rows_that_say_nothing_are_folded_away(two_groups, tmp_path, monkeypatch):
    """All four runs generalised, so there is nothing to compare in that."""
    monkeypatch.setattr("repuniv_jax._report.page._fits", lambda *_: False)
    page = page_of([two_groups.select([0, 1]), two_groups.select([2, 3])], tmp_path)
    assert any("generalised" in row.text for row in page.select("details.folded tr"))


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
    place = [grid.runs.train_frac, grid.runs.weight_decay]
    expected = (grid.runs.test_acc >= 0.99).groupby(place).mean().unstack()
    grokked = grid.runs.grok_step.notna().groupby(place).mean().unstack()
    assert (expected != grokked).any(axis=None)  # some runs relapsed
    share, step, irreps = figures.phase_diagram(grid).axes
    np.testing.assert_allclose(share.images[0].get_array(), expected)
    assert step.images[0].get_array().mask.tolist() == (grokked < 0.5).values.tolist()
    assert "irreps used" in irreps.get_title() and share.get_xlabel() == "weight_decay"

    curve = figures.phase_diagram(grid.select(weight_decay=1)).axes[0].lines[0]
    np.testing.assert_allclose(curve.get_xydata(), expected[1.0].reset_index())
    with pytest.raises(InputError, match="not a whole grid"):
        figures.phase_diagram(two_groups)


def test_any_column_can_be_the_response_and_endings_are_drawn(grid):
    along = grid.select(weight_decay=3)
    by_level = along.runs.groupby("train_frac")
    for column, expected in (
        ("weight_norm_sq", by_level.weight_norm_sq.mean()),
        ("diverged", [0] * 4),
    ):
        line = figures.phase_diagram(along, response=column).axes[0].lines[0]
        np.testing.assert_allclose(line.get_ydata(), expected, rtol=1e-5)
    with pytest.raises(InputError, match="Did you mean test_acc"):
        figures.phase_diagram(along, response="test_ac")
    for bars in figures.endings(along).axes[0].containers:
        shares = (along.runs.outcome == bars.get_label()).groupby(along.runs.train_frac).mean()
        np.testing.assert_allclose([bar.get_width() for bar in bars], shares)


def test_a_word_is_explained_where_it_first_appears(two_groups, tmp_path):
    page = page_of(two_groups.select([0, 1, 2]), tmp_path)
    explained = set()
    for part in page.select("header, section, details.part"):
        explained |= {x.text.lower().removesuffix(":") for x in part.select(".words b")}
        linked = {page.find(id=x["href"][1:]).text.lower() for x in part.select("a.term")}
        assert linked <= explained
        assert part.name != "header" or ({"group", "irrep"} <= linked and len(part("img")) == 1)


def test_figures_follow_matplotlibs_settings_and_are_written_as_files(grid, tmp_path):
    failed = grid.select(train_frac=0.5, weight_decay=0.1)
    with mpl.rc_context({"figure.figsize": (3.3, 2), "font.size": 6}):
        figure = figures.loss_curves(failed)
        assert figure.get_figwidth() == 3.3 and figure.axes[0].title.get_fontsize() == 6
    figures.write_report(failed, tmp_path / "short.html", figures="svg")
    assert "<svg" in (tmp_path / "short-figures/training-curves.svg").read_text()
