"""Timing whole commands, each in a process of its own, from this clone or an earlier commit."""

import contextlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from repuniv_jax import InputError

CLONE = Path(__file__).parents[1]


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float
    lines: list[tuple[float, str]]  # what it printed, and after how many seconds

    def first(self, start: str) -> tuple[float, str]:
        return next(line for line in self.lines if line[1].startswith(start))


@contextlib.contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    archive = subprocess.run(["git", "archive", commit], cwd=CLONE, capture_output=True)
    if archive.returncode:
        raise InputError(f"against={commit}: git knows no such commit in {CLONE}.")
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
        if missing := _missing_libraries(Path(tree)):
            raise InputError(f"{commit} needs more libraries: pip install {' '.join(missing)}")
        yield Path(tree)


def _missing_libraries(tree: Path) -> list[str]:
    project = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needed = [Requirement(text).name for text in project["dependencies"]]
    return [name for name in needed if not any(importlib.metadata.distributions(name=name))]


def time_module(tree: Path, module: str, *arguments: str) -> Timed:
    """`python -m module`, with no compiled program in its cache."""
    command = [sys.executable, "-P", "-u", "-m", module, *arguments]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(tree), "XDG_CACHE_HOME": cache}
        started, cpu_before = time.monotonic(), _cpu_seconds_of_children()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
            assert child.stdout
            lines = [(time.monotonic() - started, line.strip()) for line in child.stdout]
        seconds = time.monotonic() - started
    if child.returncode:
        raise SystemExit(f"{module} failed in {tree}.")
    return Timed(seconds, _cpu_seconds_of_children() - cpu_before, lines)


def as_words(settings: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in settings.items()]


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
