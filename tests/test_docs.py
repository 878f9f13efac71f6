"""The examples of the manual run, as do those of every release, and what they name exists."""

import operator
import re
import shlex
import sys
import types
from pathlib import Path

import pytest
from support import finish, python, released_manual

import repuniv_jax
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core.command import split_arguments

ROOT = Path(__file__).parents[1]
PAGES = {x.stem: x.read_text() for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES |= released_manual()
MANUAL = "\n".join(PAGES.values())
# As CHANGELOG.md has them, for the examples of earlier releases that need one.
UPGRADE_STEPS = {"task=Parity(), bits=[4, 6],": "task=Parity(), bits=[4, 6], lr=0.03,"}


def blocks(language):
    """Each once, however many releases have it."""
    names = {}
    for page, text in PAGES.items():
        if not page.endswith("tutorial"):  # its blocks build on each other, in test_tutorial.py
            for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)):
                names.setdefault(code, f"{page}-{number}")
    return [pytest.param(code, id=name) for code, name in names.items()]


@pytest.mark.manual
@pytest.mark.parametrize("code", blocks("python"))
def test_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    assert code.count("\n") < 40
    if "import torch" in code:
        pytest.importorskip("torch")
    for old, new in UPGRADE_STEPS.items():
        code = code.replace(old, new)
    exec(code, vars(module))


@pytest.mark.manual
def test_examples_pass_mypy(tmp_path):
    for number, block in enumerate(blocks("python")):
        (tmp_path / f"example{number}.py").write_text(block.values[0])
    options = ["--allow-untyped-defs", "--check-untyped-defs", "--follow-imports=silent"]
    with python("-m", "mypy", *options, *tmp_path.iterdir(), cwd=ROOT, fresh=True) as mypy:
        assert "no issues found" in finish(mypy)


@pytest.mark.parametrize("text", blocks("yaml"))
def test_recipes_resolve(text, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(text)
    assert configure(path, {}).runs


def test_sweep_commands_are_valid():
    commands = re.findall(
        r"python -m (?:repuniv_jax|bench)\.sweep ([^`\n$\[\\#]*)(?:`|\n|#)", MANUAL
    )
    assert commands
    for command in set(commands):
        recipe, settings = split_arguments(shlex.split(command))
        settings.pop("against", None)  # which is the benchmark's own
        settings.pop("init", None)  # which an earlier command writes
        if settings.get("task") != "operation":  # the example study, which is not installed here
            assert configure(recipe[0] if recipe else None, settings).runs


def test_the_names_in_the_text_exist():
    packages = "repuniv_jax|groups|subleq|stats|figures|study"
    names = set(re.findall(rf"`((?:{packages})\.[A-Za-z]\w*)(?:`|\()", MANUAL))
    assert len(names) > 10
    for name in names:
        operator.attrgetter(name.removeprefix("repuniv_jax."))(repuniv_jax)
