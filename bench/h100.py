"""H100s that can be compiled for, on a machine that has none."""

import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from repuniv_jax import InputError

COMPUTE_CAPABILITY = 9.0
MEMORY_GB = 0.9 * 0.75 * 84.9  # what a sweep plans for, of the three quarters that JAX takes

# The plug-in is kept off the usual path: on it, every JAX program would complain of having no card.
_PLUG_IN = Path(sys.prefix) / "h100"
_DESCRIPTION = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84929347584
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 12 } runtime_version { major: 12 minor: 8 }
"""


def load_compiler() -> None:
    """Make JAX find the CUDA compiler, and compute on the CPU. Call it before importing jax."""
    sys.path.append(str(_PLUG_IN))
    os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if not any(importlib.util.find_spec(f"jax_cuda{cuda}_plugin") for cuda in (12, 13)):
        version = importlib.metadata.version("jaxlib")
        raise InputError(
            "Compiling for an H100 needs JAX's CUDA plug-in (600 MB), though no card. Run `make "
            f"h100`, or:\n  {sys.executable} -m pip install --no-deps --target {_PLUG_IN} "
            f"jax-cuda12-pjrt=={version} jax-cuda12-plugin=={version} "
            "nvidia-cuda-nvcc-cu12 nvidia-cuda-nvrtc-cu12"
        )
    # JAX would look for the assembler among PyTorch's CUDA libraries, if those are installed.
    os.environ.setdefault("CUDA_ROOT", str(assembler().parents[1]))


def assembler() -> Path:
    return next(x for folder in sys.path for x in Path(folder).glob("nvidia/*/bin/ptxas"))


def devices(count: int) -> list[Any]:
    from jax.experimental import topologies

    shape = f"1x1x{count}"
    found = topologies.get_topology_desc("h100", "cuda", topology=shape, target_config=_DESCRIPTION)
    return list(found.devices)
