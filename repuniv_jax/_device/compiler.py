"""Compiling with as much effort as a program will repay.

A GPU compiler tunes by timing many variants of every product and reduction, which takes minutes.
An option that XLA does not know is fatal: these are in every supported version.
"""

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import jax

from repuniv_jax._core.target import on_cpu, platform


class Effort(enum.Enum):
    ONCE = "once"  # runs for a moment: the start, and the analysis
    HASTY = "hasty"  # the steps of several short stacks, which take longer to compile than to run
    PLAIN = "plain"  # the step of a short sweep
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
    # Level 0 would round differently, and so change a seed's initial weights.
    ("cpu", Effort.ONCE): {"xla_backend_optimization_level": 1},
}
if jax.__version_info__ < (0, 11):  # XLA still has its older code generator, which compiles sooner
    _OPTIONS["cpu", Effort.ONCE]["xla_cpu_use_fusion_emitters"] = False


def build(jitted: Callable, *arguments: Any, effort: Effort) -> Any:
    """Compile a jitted function for arguments of these shapes. Every program comes through here."""
    with _ready_made_generator() if effort is Effort.ONCE and not on_cpu() else nullcontext():
        lowered = jitted.lower(*arguments)  # type: ignore[attr-defined]
    options = dict(_OPTIONS.get((platform(), effort), {}))
    if jax.config.values["jax_disable_most_optimizations"]:  # which asks for a still lower level
        options.pop("xla_backend_optimization_level", None)
    return lowered.compile(options or None)


@contextmanager
def _ready_made_generator() -> Iterator[None]:
    """JAX's own GPU kernel gives the same random bits, and need not be compiled at each use."""
    option = "jax_threefry_gpu_kernel_lowering"
    before = jax.config.values[option]
    jax.config.update(option, True)
    try:
        yield
    finally:
        jax.config.update(option, before)
