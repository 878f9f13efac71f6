"""Helpers for tests, and a task that compiles and trains in no time.

Run as a script, it is the sweep command with that task.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from bs4 import BeautifulSoup
from forking import Fork

RELEASED = Path(__file__).parent / "released"
TINY_GROUP = {"group": "S3", "d_embed": 8, "d_hidden": 12, "train_frac": 0.7}
TINY_SUBLEQ = {"machine": "8x5bit", "d_model": 8, "n_layers": 1, "n_heads": 2, "d_mlp": 8}


@dataclass(frozen=True)
class Regression:
    """Least squares with noise drawn at every step."""

    size: int = 8

    def init(self, init_key, data_key):
        x = jax.random.normal(data_key, (32, self.size))
        return {"layer": {"W": jax.random.normal(init_key, (self.size, 4))}}, {"x": x}

    def loss(self, params, data, key, step):
        return self.error(params, data) + jnp.vdot(
            params["layer"]["W"][0], jax.random.normal(key, (4,))
        )

    def error(self, params, data):
        return jnp.mean((data["x"] @ params["layer"]["W"] - data["x"][:, :4]) ** 2)

    def measure(self, params, data):
        return {"train_loss": self.error(params, data)}


def stacks_of(recipe=None, **settings):
    """What a `Trainer` takes."""
    from repuniv_jax._config.sweep_config import configure
    from repuniv_jax._engine.stacks import make_stacks

    config = configure(recipe, settings)
    return make_stacks(config), config.invocation


def program_of(recipe=None, **settings):
    """A sweep's program on one device, without compiling it."""
    from repuniv_jax._device.waves import max_width
    from repuniv_jax._engine.trainer import make_program

    stacks, placement = stacks_of(recipe, devices=1, **settings)
    learners, sizes = [x.learner for x in stacks], [len(x.runs) for x in stacks]
    widest = max_width(placement.seed_mapping, sum(sizes))
    return make_program(learners, sizes, placement, widest), placement


def traced(program):
    from repuniv_jax._engine.program import advance, on_every_device
    from repuniv_jax._engine.trainer import shapes_to_advance

    return on_every_device(advance, program).trace(*shapes_to_advance(program), {})


def text_of(page):
    """What a reader sees of a report."""
    return BeautifulSoup(Path(page).read_text(), "html.parser").text


def words(**settings):
    return [f"{name}={value}" for name, value in settings.items()]


@contextlib.contextmanager
def python(*arguments, fresh=False, **options):
    """A process that is ended on the way out. Only a `fresh` one does its own importing."""
    arguments = [str(argument) for argument in arguments]
    if fresh:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, *arguments], **pipes, **options)
    else:
        process = Fork(arguments, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


def started(command, *arguments, **options):
    """A command of the package, or `toy`, as a process."""
    program = [__file__] if command == "toy" else ["-m", f"repuniv_jax.{command}"]
    return python(*program, *arguments, **options)


def finish(process, status=0):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == status, output + errors
    assert "Traceback" not in errors, errors
    return output if status == 0 else errors


def run(command, *arguments, status=0, **options):
    """Standard output, or standard error if the command is expected to fail."""
    with started(command, *arguments, **options) as process:
        return finish(process, status)


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_trees_close(actual, expected, tolerance=0.0):
    """Within `tolerance` of each array's largest entry; by default, identical."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        x, y = np.asarray(x, float), np.asarray(y, float)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max(), equal_nan=False)


def released(release, folder):
    """Unpack what a release wrote."""
    with tarfile.open(RELEASED / f"{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def released_manual():
    """The pages of every release's manual, by a name of their own."""
    pages = {}
    for path in sorted(RELEASED.glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            for name in filter(lambda name: name.endswith(".md"), archive.getnames()):
                text = archive.extractfile(name).read().decode()
                pages[f"{path.name[:7]}-{Path(name).stem}"] = text
    return pages


def released_columns(study):
    with tarfile.open(RELEASED / "ac281fd.tar.xz") as archive:
        return set(archive.extractfile(f"{study}/runs.csv").readline().decode().strip().split(","))


def unfinished_copy(folder, copy):
    shutil.copytree(folder, copy)
    summary = json.loads((copy / "summary.json").read_text())
    (copy / "summary.json").write_text(json.dumps(summary | {"finished": False}))
    return copy


def take(stack, index):
    return jax.tree.map(lambda x: np.asarray(x)[index], stack)


if __name__ == "__main__":
    from repuniv_jax import run_sweep
    from repuniv_jax._core import command
    from repuniv_jax._engine import hosts

    hosts._HEARTBEAT_SECONDS = 8  # a test waits this long for a process that it has killed

    def toy(_, settings):
        run_sweep(task=Regression(), **settings)

    command.run(toy, lambda: "")
