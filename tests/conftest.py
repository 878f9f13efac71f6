import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest
from forking import no_pixels
from hypothesis import HealthCheck, settings


def _configure(**options):
    """Set JAX's options, here and in the processes started from here."""
    for name, value in options.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)


# Workers and the processes that they start inherit this. Spare BLAS threads would only spin.
os.environ["OMP_NUM_THREADS"] = "1"
# They also share a GPU, of which each would otherwise take three quarters.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_num_cpu_devices", 4)
# Every core is busy already, so compiling a program in parts only adds work.
_XLA_FLAGS = ["--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):  # XLA still has its older code generator, twice as quick
    _XLA_FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_XLA_FLAGS))
# Noting each operation's Python stack is a good part of lowering it.
_configure(traceback_in_locations_limit=0)
# Each search for garbage goes through the million lasting objects of JAX and its neighbours.
gc.set_threshold(200_000)
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Many tests compile the same small programs, here and in new processes. Let them share,
# also between workers, which inherit the folder.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    _configure(compilation_cache_dir=_cache.name, persistent_cache_min_compile_time_secs=0)
    os.environ["XDG_CACHE_HOME"] = f"{_cache.name}/user"  # for the native kernel


def pytest_collection_modifyitems(items):
    """Folders of short files go last, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name in ("config", "report", "store", "study"))


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data: the authors' weights, GAP's tables and upstream's programs."""
    if "REPUNIV_REFERENCE" not in os.environ:
        pytest.skip("set REPUNIV_REFERENCE to the folder of reference data")
    return Path(os.environ["REPUNIV_REFERENCE"])


@pytest.fixture
def cpu_backend():
    """For tests that need several devices or hosts, which a CPU can always pretend to be."""
    if jax.default_backend() != "cpu":
        pytest.skip("set JAX_PLATFORMS=cpu")


@pytest.fixture
def few_states(monkeypatch):
    """For a SUBLEQ analysis, whose usual number of states would take minutes."""
    from repuniv_jax.subleq._analysis.states import SIZES, Sizes

    few = Sizes(
        test_chunks=8,
        quick_chunks=1,
        attention_chunks=2,
        states_in_a_fold=256,
        most_patched_pairs=8,
    )
    for name, size in vars(few).items():
        monkeypatch.setattr(SIZES, name, size)
    monkeypatch.setattr("repuniv_jax._pipeline.across_runs._INPUTS", 128)
    monkeypatch.setattr("repuniv_jax._similarity.answers._REDRAWS_OF_A_COLUMN", 4)
    monkeypatch.setattr("repuniv_jax._similarity.steps._MOST_INPUTS", 8)


@pytest.fixture(scope="module", autouse=True)
def _compile_quickly(request):
    """Tiny models spend their time in the compiler, so only `optimised` modules get its best."""
    jax.devices()  # else a first test with devices=1 would leave the rest only that one
    _configure(disable_most_optimizations=request.node.get_closest_marker("optimised") is None)


@pytest.fixture(scope="module", autouse=True)
def _draw_without_pixels(request):
    """Every report makes its figures, but only a module that `renders` turns them into pixels."""
    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("renders") is None:
            patch.setattr("repuniv_jax._report.page._as_png", no_pixels)
        yield
