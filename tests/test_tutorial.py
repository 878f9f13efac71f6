"""The tutorial runs, as a page and as a notebook."""

from pathlib import Path

import jupytext
import pytest

import repuniv_jax

pytestmark = pytest.mark.optimised

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def test_the_tutorial_runs_and_finds_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, notebook = (jupytext.read(x).cells for x in (TUTORIAL, TUTORIAL.with_suffix(".ipynb")))
    assert [x.source for x in page] == [x.source for x in notebook], "make docs/tutorial.ipynb"
    found = {}
    for cell in notebook:
        if cell.cell_type == "code":
            exec(cell.source, found)
    ablated = repuniv_jax.groups.edit_irreps(found["task"], found["params"], found["used"])
    assert found["accuracy"](found["params"]) > 0.99 and found["accuracy"](ablated) < 0.15
    runs = found["boosted"].select(outcome="generalised").runs
    plain, boosted = runs.used_irreps.str.contains("standard_sign").groupby(runs.boost).sum()
    assert plain <= 4 and boosted >= 10
    assert repuniv_jax.figures.irrep_heatmap(found["results"])._repr_png_().startswith(b"\x89PNG")
