"""Every command that the manual shows runs, at a small size."""

import os
import re
import shlex
from pathlib import Path

import pytest
from support import finish, python

from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core.command import split_arguments

pytestmark = pytest.mark.manual

ROOT = Path(__file__).parents[1]
# A usage line cannot run. Several hosts, and the example study, have tests of their own.
NOT_HERE = re.compile(r"\.\.\.|coordinator=|task=operation")


def commands_on(page):
    lines = re.findall(r"(?m)^python ((?:-m repuniv_jax\.|docs/).*?)(?: +#.*)?$", page.read_text())
    return [shlex.split(re.sub(r" \[\w+=\w+\]", "", x)) for x in lines if not NOT_HERE.search(x)]


def small(arguments):
    """One seed of a recipe's first arm, for two steps."""
    recipe, settings = split_arguments(arguments)
    seeds = ("init_seeds", "split_seeds") if "init_seeds" in settings else ("seeds",)
    config = configure(*recipe or [None], {k: x for k, x in settings.items() if k != "init"})
    settings |= dict.fromkeys(seeds, "1") | {"steps": "2", "analysis": "false"}
    settings |= {"arms": next(iter(config.arms))} if config.arms else {}
    settings |= {"fork_at": "1"} if config.runs[0].settings["fork_at"] is not None else {}
    return [*recipe, *(f"{name}={value}" for name, value in settings.items())]


PAGES = [x for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands_on(x)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_commands_run_in_order(page, tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    (tmp_path / "mine.sq").write_text("x x -1\n. x: 3\n")
    for command in commands_on(page):
        if command[1:2] == ["repuniv_jax.sweep"]:
            command[2:] = small(command[2:])
        if command[1:2] == ["repuniv_jax.analyze"] and not (tmp_path / command[2]).exists():
            if "REPUNIV_REFERENCE" not in os.environ:
                pytest.skip("set REPUNIV_REFERENCE to the folder of reference data")
            command[2] = min(Path(os.environ["REPUNIV_REFERENCE"], "groups").glob(command[2]))
        is_long = "repuniv_jax.subleq" in command  # its trace would fill the pipe of a fork
        with python(*command, cwd=tmp_path, fresh=is_long) as process:
            assert finish(process)
