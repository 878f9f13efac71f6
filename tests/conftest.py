import os
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

# Workers and the processes that they start inherit this. Spare BLAS threads would only spin.
os.environ["OMP_NUM_THREADS"] = "1"
jax.config.update("jax_num_cpu_devices", 4)
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Many tests compile the same small programs, here and in new processes. Let them share,
# also between workers, which inherit the folder.
_cache = tempfile.TemporaryDirectory()
for _name, _value in {
    "compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", _cache.name),
    "persistent_cache_min_compile_time_secs": 0.1,
}.items():
    jax.config.update(f"jax_{_name}", _value)
    os.environ[f"JAX_{_name.upper()}"] = str(_value)


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data: the authors' weights, GAP's tables and upstream's programs."""
    if "REPUNIV_REFERENCE" not in os.environ:
        pytest.skip("set REPUNIV_REFERENCE to the folder of reference data")
    return Path(os.environ["REPUNIV_REFERENCE"])


@pytest.fixture(scope="module", autouse=True)
def _compile_quickly(request):
    """Tiny models spend their time in the compiler, so only `optimised` modules get its best."""
    is_tiny = request.node.get_closest_marker("optimised") is None
    jax.config.update("jax_disable_most_optimizations", is_tiny)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_tiny)
