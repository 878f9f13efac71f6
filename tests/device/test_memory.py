"""A sweep fits in memory, or says so."""

import resource
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from support import TINY_GROUP, Regression, assert_trees_close, stacks_of

from repuniv_jax import InputError, run_sweep, train
from repuniv_jax._device import compiling, mapping, waves
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._engine.trainer import Trainer

WIDE = TINY_GROUP | {"group": "S4", "steps": 10, "seeds": 16, "seed_mapping": "vmap", "devices": 1}
WIDE |= {"kernel": "xla"}  # the native one has almost no working memory to save
EXHAUSTED = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm")


@pytest.mark.parametrize(
    ("runs", "most", "width"),
    [(50, 50, 50), (50, 1e9, 50), (50, 49.9, 25), (50, 12, 10), (7, 0, 1)],
)
def test_runs_go_in_the_fewest_equal_waves(runs, most, width):
    assert waves.wave_width(runs, most) == width


@pytest.mark.parametrize("in_one_call", [False, True])
def test_seeds_that_do_not_fit_go_in_narrower_waves(in_one_call):
    whole = Trainer(*stacks_of(**WIDE), in_one_call=in_one_call)
    limit = 0.6 * whole.bytes_per_device
    narrower = Trainer(*stacks_of(memory_gb=limit / 1e9, **WIDE), in_one_call=in_one_call)
    assert narrower.bytes_per_device <= limit
    assert narrower.program.layouts[0].width < whole.program.layouts[0].width == 16


def test_what_cannot_fit_is_refused(tmp_path):
    with pytest.raises(InputError, match="fewer seeds"):
        train(memory_gb=1e-6, **WIDE)
    with pytest.raises(InputError, match="fewer seeds"):
        run_sweep(memory_gb=1e-6, out=tmp_path / "out", **WIDE)
    assert not (tmp_path / "out").exists()


@pytest.fixture
def widths_tried(monkeypatch):
    """A compiler that runs out of memory above a width of 2."""
    tried, build, compile_widest = [], compiling.build, waves.compile_widest

    def small(*arguments, effort):
        if tried[-1] > 2:
            raise EXHAUSTED
        return build(*arguments, effort=effort)

    def noting(program_at, *arguments):
        return compile_widest(lambda width: tried.append(width) or program_at(width), *arguments)

    monkeypatch.setattr(compiling, "build", small)
    for user in (waves, mapping):
        monkeypatch.setattr(user, "compile_widest", noting)
    return tried


def test_training_narrows_when_compiling_runs_out_of_memory(widths_tried):
    settings = {"task": Regression(), "seeds": 8, "steps": 5, "devices": 1}
    narrowed = train(seed_mapping="vmap", **settings)
    assert widths_tried == [8, 4, 2]
    assert_trees_close(narrowed, train(seed_mapping="loop", **settings), 1e-5)


def test_an_analysis_narrows_too_and_remembers(widths_tried):
    def scaled(factor, x):
        return factor * x

    for _ in range(2):
        found = RunMapper(max_width=8)("", scaled, 3, np.arange(7, dtype=np.int32))
        assert found.tolist() == [0, 3, 6, 9, 12, 15, 18]
    assert widths_tried == [8, 4, 2]


def test_an_analysis_keeps_within_its_budget():
    def largest(_, x):
        return jnp.sort(jnp.outer(x, x).ravel())[-1]

    stack, shown = np.arange(800, dtype=np.float32).reshape(8, 100), []
    found = RunMapper(8, 3.5 * 100 * 100 * 4, shown.append)("", largest, None, stack)
    assert found.tolist() == (stack[:, -1] ** 2).tolist() and 3 <= len(shown) < 8


@dataclass(frozen=True)
class Greedy(Regression):
    def loss(self, params, data, key, step):
        return self.error(params, data) * jnp.sort(jax.random.normal(key, (2**18, 2**24)))[0, 0]


@pytest.mark.usefixtures("cpu_backend")
def test_running_out_of_memory_is_a_message():
    with pytest.raises(InputError, match=r"Out of memory.*fewer seeds"):
        train(task=Greedy(), seeds=1, steps=1, memory_gb=1e6)


@pytest.mark.usefixtures("cpu_backend")
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {"job/step/memory.max": "max", "job/memory.max": 3000, "job/memory.stat": "anon 1000"},
        ),
        ("0::/", {"memory.max": 2000}),
        (
            "5:cpu:/x\n4:memory:/hidden/by/docker",
            {"memory/memory.limit_in_bytes": 2500, "memory/memory.stat": "rss 1\ntotal_rss 500"},
        ),
    ],
)
def test_a_cgroups_limit_counts(membership, files, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(waves, "_ROOT", tmp_path)
    assert waves.usable_bytes(jax.devices()[0], sharers=2) == 0.9 * 2000 / 2


@pytest.mark.usefixtures("cpu_backend")
@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize(("kind", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_ulimit_counts(kind, use):
    device, before = jax.devices()[0], resource.getrlimit(kind := getattr(resource, kind))
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), use) + 10**9, before[1]))
    try:
        usable = waves.usable_bytes(device)
    finally:
        resource.setrlimit(kind, before)
    assert usable == pytest.approx(0.9e9, rel=0.1)
