"""The tutorial runs, as does that of every release."""

from pathlib import Path

import jupytext
import pytest
from support import released_manual

import repuniv_jax

pytestmark = [pytest.mark.manual, pytest.mark.optimised, pytest.mark.renders]

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def code_of(page):
    return tuple(x.source for x in jupytext.reads(page, "md").cells if x.cell_type == "code")


PAGES = [text for name, text in released_manual().items() if name.endswith("tutorial")]
CELLS = code_of(TUTORIAL.read_text())
VERSIONS = [CELLS, *(x for x in dict.fromkeys(map(code_of, PAGES)) if not set(x) <= set(CELLS))]


def test_the_notebook_is_the_page():
    page, notebook = (jupytext.read(x).cells for x in (TUTORIAL, TUTORIAL.with_suffix(".ipynb")))
    assert [x.source for x in page] == [x.source for x in notebook], "make docs/tutorial.ipynb"


@pytest.mark.parametrize("cells", VERSIONS, ids=range(len(VERSIONS)))
def test_the_tutorial_runs_and_finds_what_it_says(cells, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = {}
    for cell in cells:
        exec(cell, found)
    ablated = repuniv_jax.groups.edit_irreps(found["task"], found["params"], found["used"])
    assert found["accuracy"](found["params"]) > 0.99 and found["accuracy"](ablated) < 0.15
    runs = found["boosted"].select(outcome="generalised").runs
    plain, boosted = runs.used_irreps.str.contains("standard_sign").groupby(runs.boost).sum()
    assert plain <= 4 and boosted >= 10
    assert repuniv_jax.figures.irrep_heatmap(found["results"])._repr_png_().startswith(b"\x89PNG")
