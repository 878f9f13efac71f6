"""The manual's examples run, and what it names exists."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest
from support import finish, python

from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core.command import split_arguments

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())


def blocks(language):
    return [
        pytest.param(code, id=f"{path.stem}-{number}")
        for path, text in PAGES.items()
        if path.name != "tutorial.md"  # its blocks build on each other, in test_tutorial.py
        for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    assert code.count("\n") < 40
    exec(code, vars(module))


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
    for command in commands:
        recipe, settings = split_arguments(shlex.split(command))
        if settings.get("task") != "operation":  # the example study, which is not installed here
            assert configure(recipe[0] if recipe else None, settings).runs
