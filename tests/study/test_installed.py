"""A study in a package of its own, installed by pip and served by the commands."""

import html
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import finish, python, run, unfinished_copy, words

PACKAGE = Path(__file__).parent / "operation_study"
FINDING, FIGURE = "Elements with equal rows have embeddings at", '<img alt="Embeddings compared"'
SETTINGS = {"operation": "square_add,add", "p": 13, "width": 32, "seeds": 2, "steps": 600}

pytestmark = pytest.mark.optimised


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a user who has the package."""
    where = tmp_path_factory.mktemp("installed")
    source = shutil.copytree(PACKAGE, where / "source")  # building leaves files beside it
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    arguments = ["install", *offline, "--target", where / "site", source]
    with python("-m", "pip", *arguments, fresh=True) as pip:
        finish(pip)
    paths = [str(where / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


@pytest.fixture(scope="module")
def swept(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("operation")
    return folder, run("sweep", *words(task="operation", out=folder, **SETTINGS), env=installed)


def page_of(path):
    return html.unescape(path.read_text())


def test_it_is_short():
    assert sum(x.read_text().count("\n") for x in PACKAGE.iterdir() if x.is_file()) < 150


def test_its_finding_and_its_figure_are_in_the_report(swept):
    folder, printed = swept
    cosines = []
    for seed in (0, 1):
        W_a = np.load(folder / f"networks/operation=square_add_seed{seed}/step600.npz")["W_a"]
        directions = W_a[1:] / np.linalg.norm(W_a[1:], axis=1, keepdims=True)
        cosines.append((directions * directions[::-1]).sum(1).mean())  # a against -a
    runs = pd.read_csv(folder / "runs.csv")
    np.testing.assert_allclose(runs.twin_cosine, [*cosines, np.nan, np.nan], atol=1e-5)
    assert min(cosines) > 0.5

    page, sentence = (
        page_of(folder / "report.html"),
        f"{FINDING} a cosine of {np.mean(cosines):.2f}",
    )
    assert sentence in page and sentence in printed and page.count(FIGURE) == 2
    arm = json.loads((folder / "summary.json").read_text())["statistics"]["arms"]
    assert arm["operation=square_add"]["twin_cosine"]["value"] == pytest.approx(np.mean(cosines))


def test_report_and_analyze_serve_it(swept, installed, tmp_path):
    folder, _ = swept
    run("report", folder, f"out={tmp_path / 'again.html'}", env=installed)
    assert (tmp_path / "again.html").read_text() == (folder / "report.html").read_text()

    copy = unfinished_copy(folder, tmp_path / "copy")
    assert FINDING in run("analyze", copy, f"out={tmp_path / 'analysed'}", env=installed)
    assert FIGURE in page_of(tmp_path / "analysed/report.html")
    ours, theirs = (pd.read_csv(x / "runs.csv") for x in (tmp_path / "analysed", folder))
    pd.testing.assert_frame_equal(ours, theirs)


def test_help_lists_its_settings_and_they_are_checked(installed):
    assert "the modulus [default: 31]" in run("sweep", "--help", env=installed)
    assert "p=2: give a whole" in run("sweep", "task=operation", "p=2", status=2, env=installed)
    assert "Did you mean operation" in run("sweep", "task=operatoin", status=2, env=installed)


def test_without_the_package_its_folder_still_reports(swept, tmp_path):
    folder, _ = swept
    assert "no such study is installed" in run("sweep", folder / "config.yaml", status=2)
    run("report", folder, f"out={tmp_path / 'plain.html'}")
    page = page_of(tmp_path / "plain.html")
    assert "The mean final twin_cosine" in page and FIGURE not in page
