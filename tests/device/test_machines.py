"""What we ask of JAX, CUDA and the system. Stand-ins play a card, a container and Windows."""

import ctypes
import os
import platform
import pwd
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import safetensors.numpy
from support import finish, python

from repuniv_jax import InputError
from repuniv_jax._core.errors import NoKernel
from repuniv_jax._core.files import cache_folder
from repuniv_jax._device import compiling, native, waves
from repuniv_jax._engine import hosts, kernels

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
CLAIMS_THREE_CORES = """
import runpy, sys
import jax, optax
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._engine.hosts import claim_cores
runpy.run_path(sys.argv[1])
for file in sys.argv[2:]:
    configure(None, {"group": "S3", "init": file})
configure("subleq", {"init": "constructed"})
configure(None, {"optimizer": optax.adamw})
claim_cores(3)
assert len(jax.devices("cpu")) == 3
"""


def test_reading_settings_and_weights_does_not_start_jax(tmp_path):
    weights = {"W": np.ones((2, 2), jax.numpy.bfloat16)}
    safetensors.numpy.save_file(weights, tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", W=np.ones((2, 2)))
    with python("-c", CLAIMS_THREE_CORES, EXAMPLES / "induction.py", *tmp_path.iterdir()) as sweep:
        finish(sweep)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/job/step", {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_container_claims_only_its_cores(membership, files, cores, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(waves, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    claimed = {"jax_num_cpu_devices": -1}
    config = SimpleNamespace(values=claimed, update=claimed.__setitem__)
    monkeypatch.setattr(hosts, "jax", SimpleNamespace(config=config))
    hosts.claim_cores("auto")
    assert claimed["jax_num_cpu_devices"] == cores


DRIVER = """
#include <stddef.h>
static long current = 0;
extern "C" {
int cuDeviceGet(int* card, int number) { *card = number; return number > 1 ? 101 : 0; }
int cuDevicePrimaryCtxRetain(long* context, int card) { *context = (card + 1L) << 32; return 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuCtxPushCurrent_v2(long context) { current = context; return 0; }
int cuCtxPopCurrent_v2(long*) { current = 0; return 0; }
int cuMemGetInfo_v2(size_t* free, size_t*) { *free = current; return current ? 0 : 201; }
}"""


def card(number, statistics):
    return SimpleNamespace(
        platform="gpu", local_hardware_id=number, memory_stats=lambda: statistics
    )


def test_a_cards_memory_is_known_under_every_allocator(tmp_path, monkeypatch):
    (tmp_path / "driver.cc").write_text(DRIVER)
    try:
        driver = native._load(tmp_path / "driver.cc", ["c++"], tmp_path / "driver.so")
    except NoKernel as error:
        pytest.skip(str(error))
    monkeypatch.setattr(ctypes, "CDLL", {"libcuda.so.1": driver}.get)
    assert waves.usable_bytes(card(0, {"bytes_limit": 3000, "bytes_in_use": 1000})) == 0.9 * 2000
    assert waves.usable_bytes(card(0, None)) == 0.9 * 2**32
    assert waves.usable_bytes(card(1, {"bytes_limit": 0, "bytes_in_use": 0})) == 0.9 * 2**33
    with pytest.raises(InputError, match="memory_gb"):
        waves.usable_bytes(card(2, None))


@pytest.mark.parametrize(("visible", "own"), [(None, "1"), ("4,6", "6"), ("GPU-a,GPU-b", "GPU-b")])
def test_a_kernel_is_tried_on_the_card_that_will_run_it(visible, own, monkeypatch):
    def trial(*_, env, **__):
        assert env["CUDA_VISIBLE_DEVICES"] == own
        return SimpleNamespace(returncode=0, stdout=b"0.5")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(kernels.subprocess, "run", trial)
    assert kernels._difference_in_another_process(None, "mixed", card(1, None)) == 0.5


@pytest.mark.parametrize("installed", ["libnvrtc.so.12", "libnvrtc.so.13", "libnvrtc.so"])
def test_nvrtc_is_found_outside_pip(installed, monkeypatch):
    def load(name):
        if name != installed:
            raise OSError(name)
        return name

    monkeypatch.setattr(ctypes, "CDLL", load)
    assert native._nvrtc.__wrapped__() == installed


def test_the_compiler_may_have_spaces_in_its_path_or_backslashes_on_windows(tmp_path, monkeypatch):
    (compiler := tmp_path / "my g++").touch(mode=0o755)
    monkeypatch.setenv("CXX", str(compiler))
    assert native._compiler_command()[0] == str(compiler)

    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setenv("CXX", r"ccache C:\msys64\g++.exe")
    monkeypatch.setenv("CXXFLAGS", r'-I"C:\My Files\C#"')
    assert native._compiler_command()[:3] == ["ccache", r"C:\msys64\g++.exe", r"-IC:\My Files\C#"]

    monkeypatch.setenv("CXXFLAGS", "-I/home/o'neill")
    with pytest.raises(NoKernel, match="CXXFLAGS cannot be read"):
        native._compiler_command()


@pytest.mark.parametrize(
    ("defined", "flags"),
    [
        ("__GNUC__ __aarch64__", ["-fno-schedule-insns"]),
        ("__GNUC__ __aarch64__ __clang__", []),
        ("__GNUC__ __x86_64__", []),
    ],
)
def test_only_gcc_on_arm_gets_the_flag_against_spills(defined, flags):
    assert native._flags_of_compiler([f"#define {x} 1" for x in defined.split()]) == flags


@pytest.fixture
def nameless_user(monkeypatch):
    """As under `docker run --user 1234`. JAX has been given no cache."""
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    with compiling._configured({"jax_compilation_cache_dir": None}):
        yield


def compile_two():
    for size in (2, 3):
        program, x = jax.jit(lambda x: x + 1), np.ones(size, np.float32)
        assert compiling.build(program, x, effort=compiling.Effort.PLAIN)(x).sum() == 2 * size


@pytest.mark.usefixtures("nameless_user")
def test_a_user_without_a_name_has_a_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with compiling.caching_compilations(True):
        assert compiling.has_cache()
        compile_two()
    assert len(list(tmp_path.rglob("jit__lambda*-cache"))) == 2


@pytest.mark.usefixtures("nameless_user")
def test_a_user_without_a_home_goes_without_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with compiling.caching_compilations(True):
        assert not compiling.has_cache()
        compile_two()
    assert cache_folder().is_absolute() and not list(tmp_path.iterdir())
