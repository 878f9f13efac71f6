"""Compiling with as much effort as a program will repay, and keeping the result in a cache.

A GPU compiler tunes by timing many variants of every product and reduction, which takes minutes.
An option that XLA does not know is fatal: these are in every supported version.
"""

import contextlib
import enum
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from filelock import FileLock
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from repuniv_jax._core.files import cache_folder
from repuniv_jax._core.numerics import on_cpu, platform

_MAX_CACHE_BYTES = 2**30


class Effort(enum.Enum):
    LEAST = "least"  # on a CPU, an analysis so small that optimising takes longer than running
    ONCE = "once"  # runs for a moment: the start, and the analysis
    HASTY = "hasty"  # the steps of several short stacks, which take longer to compile than to run
    PLAIN = "plain"  # the step of a short sweep, and on a CPU a long analysis
    SPLIT = "split"  # the same, where each product is six of a lower precision
    TUNED = "tuned"  # the step of a long one


# Without tuning, cuBLAS's own choice of kernel is safer than Triton's default tiles.
_UNTUNED_GPU = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# Triton's kernels for reductions are the slowest to find and to compile.
_HASTY_GPU = _UNTUNED_GPU | {"xla_disable_hlo_passes": "triton-softmax-rewriter"}
_OPTIONS: dict[tuple[str, Effort], dict[str, Any]] = {
    ("gpu", Effort.ONCE): _HASTY_GPU,
    ("gpu", Effort.HASTY): _HASTY_GPU,
    ("gpu", Effort.PLAIN): _UNTUNED_GPU,
    # Triton takes the six in one kernel. cuBLAS would pass every part through memory.
    ("gpu", Effort.SPLIT): _UNTUNED_GPU | {"xla_gpu_enable_triton_gemm": True},
    # A host that found the program in its cache would never do its shard of the tuning.
    ("gpu", Effort.TUNED): {"xla_gpu_shard_autotuning": False},
    ("cpu", Effort.LEAST): {"xla_backend_optimization_level": 0},
    # Level 0 would round differently, and so change a seed's initial weights.
    ("cpu", Effort.ONCE): {"xla_backend_optimization_level": 1},
}
if jax.__version_info__ < (0, 11):  # XLA still has its older code generator, which compiles sooner
    _OPTIONS["cpu", Effort.LEAST]["xla_cpu_use_fusion_emitters"] = False
    _OPTIONS["cpu", Effort.ONCE]["xla_cpu_use_fusion_emitters"] = False


def build(jitted: Callable, *arguments: Any, effort: Effort) -> Any:
    """Compile a jitted function for arguments of these shapes. Every program comes through here."""
    # JAX's own GPU kernel gives the same random bits, and need not be compiled at each use.
    is_ready_made = effort is Effort.ONCE and not on_cpu()
    with _configured({"jax_threefry_gpu_kernel_lowering": True} if is_ready_made else {}):
        lowered = jitted.lower(*arguments)  # type: ignore[attr-defined]
    options = dict(_OPTIONS.get((platform(), effort), {}))
    if jax.config.values["jax_disable_most_optimizations"]:  # which asks for a still lower level
        options.pop("xla_backend_optimization_level", None)
    return lowered.compile(options or None)


@contextlib.contextmanager
def caching_compilations(is_wanted: bool) -> Iterator[None]:
    """Keep what this block compiles for later processes. A cache set up through JAX comes first.

    A cache holds code that will be run, so it is the user's own and never in a sweep folder.
    """
    options = _cache_options(is_wanted)
    with _configured(options), warnings.catch_warnings(), contextlib.ExitStack() as afterwards:
        if folder := options.get("jax_compilation_cache_dir"):
            _remove_unfinished_entries(Path(folder))
            # JAX prefers etils to pathlib, and that fails on a file whose owner has no name.
            plain_paths = mock.patch.multiple("jax._src.path", Path=Path, epath_installed=False)
            afterwards.enter_context(plain_paths)
        if options:  # JAX reads them once
            reset_cache()
            afterwards.callback(reset_cache)
        # On a read-only or full disk JAX compiles as if there were no cache, which is right.
        warnings.filterwarnings("ignore", "Error .* persistent compilation cache")
        yield


def has_cache() -> bool:
    """Whether `caching_compilations` has found a place. A container's user often has none."""
    if jax.config.values["jax_compilation_cache_dir"] != str(_own_cache()):
        return True  # it is the user's own choice
    return os.access(_own_cache(), os.W_OK)


def _own_cache() -> Path:
    return cache_folder() / "xla"


def _cache_options(is_wanted: bool) -> dict[str, Any]:
    if not is_wanted:
        return {"jax_enable_compilation_cache": False}
    if jax.config.values["jax_compilation_cache_dir"]:
        return {}
    return {
        "jax_compilation_cache_dir": str(_own_cache()),
        "jax_compilation_cache_max_size": _MAX_CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",  # those have no bound
    }


def _remove_unfinished_entries(folder: Path) -> None:
    """A full disk leaves a program without its time of use, and JAX then never writes again."""
    with contextlib.suppress(OSError), FileLock(folder / ".lockfile", timeout=1):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(f"{entry.name.removesuffix('-cache')}-atime").exists():
                entry.unlink()


@contextlib.contextmanager
def _configured(options: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as afterwards:
        for name, value in options.items():
            afterwards.callback(jax.config.update, name, jax.config.values[name])
            jax.config.update(name, value)
        yield
