"""Compiling with as much effort as a program will repay.

A GPU compiler tunes by timing many variants of every product and reduction, which takes minutes.
An option that XLA does not know is fatal: these are in every supported version.
"""

import enum
from collections.abc import Callable
from typing import Any

import jax

from repuniv_jax._core.target import platform


class Effort(enum.Enum):
    ONCE = "once"  # runs for a moment: the start, and the analysis
    PLAIN = "plain"  # the step of a short sweep
    SPLIT = "split"  # the same, where each product is six of a lower precision
    TUNED = "tuned"  # the step of a long one


# Without tuning, cuBLAS's own choice of kernel is safer than Triton's default tiles.
_UNTUNED_GPU = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_OPTIONS: dict[tuple[str, Effort], dict[str, Any]] = {
    # Searching for Triton tilings of reductions takes half of an analysis's compilation.
    ("gpu", Effort.ONCE): _UNTUNED_GPU | {"xla_disable_hlo_passes": "triton-softmax-rewriter"},
    ("gpu", Effort.PLAIN): _UNTUNED_GPU,
    # Triton takes the six in one kernel. cuBLAS would pass every part through memory.
    ("gpu", Effort.SPLIT): _UNTUNED_GPU | {"xla_gpu_enable_triton_gemm": True},
    # A host that found the program in its cache would never do its shard of the tuning.
    ("gpu", Effort.TUNED): {"xla_gpu_shard_autotuning": False},
    # Level 0 would round differently, and so change a seed's initial weights.
    ("cpu", Effort.ONCE): {"xla_backend_optimization_level": 1},
}
if jax.__version_info__ < (0, 11):  # XLA still has its older code generator, which compiles sooner
    _OPTIONS["cpu", Effort.ONCE]["xla_cpu_use_fusion_emitters"] = False


def build(jitted: Callable, *arguments: Any, effort: Effort) -> Any:
    """Compile a jitted function for arguments of these shapes. Every program comes through here."""
    lowered = jitted.lower(*arguments)  # type: ignore[attr-defined]
    options = dict(_OPTIONS.get((platform(), effort), {}))
    if jax.config.values["jax_disable_most_optimizations"]:  # which asks for a still lower level
        options.pop("xla_backend_optimization_level", None)
    return lowered.compile(options or None)
