"""How many runs a device takes at once. Those that it vmaps together are a *wave*.

There is one rule, for training and analysis: take the fewest equal waves that fit in memory.
"""

import ctypes
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.extend.core import Jaxpr, jaxprs_in_params
from jaxtyping import PyTree

from repuniv_jax._core.errors import InputError, is_out_of_memory
from repuniv_jax._core.numerics import on_cpu
from repuniv_jax._device import compiling
from repuniv_jax._device.compiling import Effort

GIGABYTE = 1e9
_USABLE_SHARE = 0.9
_ROOT = Path("/")
# In cgroups of version 2 and 1: the limit, and the use that cannot be reclaimed.
_MEMORY_IN_CGROUPS = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))


def max_width(seed_mapping: str | int, runs: int) -> int:
    """How many of so many runs to vmap at once, if they fit."""
    if isinstance(seed_mapping, int):
        return min(runs, seed_mapping)
    if seed_mapping == "loop" or (seed_mapping == "auto" and on_cpu()):
        return 1
    return runs


def memory_budget(memory_gb: object, devices: Sequence[Any]) -> float:
    """The bytes to plan for on each of these local devices."""
    if isinstance(memory_gb, float):
        return memory_gb * GIGABYTE
    return min(usable_bytes(device, sharers=len(devices)) for device in devices)


def wave_width(runs: int, most: float) -> int:
    """The width of the fewest equal waves that hold so many runs, with up to `most` in each."""
    return math.ceil(runs / math.ceil(runs / int(np.clip(most, 1, runs))))


def compile_widest(
    program_at: Callable[[int], tuple[Any, ...]],
    width: int,
    budget: float,
    effort: Effort,
    held: int = 0,
    on_any_host: Callable[[bool], bool] = bool,
) -> tuple[int, Any]:
    """Compile for waves of `width`, or for narrower ones until it fits in `budget` bytes.

    `program_at(width)` gives a jitted function and its arguments. Of the memory that it needs,
    `held` bytes are the same at any width. At a width of 1 it is returned even if it does not fit.
    """
    runs = width
    while True:
        try:
            compiled = compiling.build(*program_at(width), effort=effort)
        except (RuntimeError, MemoryError) as error:  # on a TPU, and in tuning, compiling allocates
            if not is_out_of_memory(error):
                raise
            compiled = None
        if on_any_host(compiled is None):
            if width == 1:
                raise MemoryError("while compiling")
            most = width / 2
        elif width == 1 or (needed := bytes_needed(compiled)) <= budget:
            return width, compiled
        else:  # working memory is linear in the width
            most = width * (budget - held) / (needed - held)
        width = wave_width(runs, most)


def bytes_needed(compiled: Any) -> int:
    """What a compiled program takes on each device."""
    memory = compiled.memory_analysis()
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes + results


def usable_bytes(device: Any, sharers: int = 1) -> float:
    """What a program may plan for on one device. `sharers` CPU devices share the host's memory."""
    if device.platform == "cpu":
        left = [psutil.virtual_memory().available, *_left_in_cgroups(), *_left_under_ulimits()]
        return _USABLE_SHARE * max(min(left), 0) / sharers
    statistics = device.memory_stats()
    if statistics and statistics.get("bytes_limit"):
        return _USABLE_SHARE * (statistics["bytes_limit"] - statistics["bytes_in_use"])
    # JAX's allocator `platform` keeps no statistics, and `cuda_async` may have no limit.
    return _USABLE_SHARE * _free_on_card(device.local_hardware_id)


def usable_cores() -> int:
    """Those that this process may run on, or fewer if a container allows it less time."""
    if hasattr(os, "sched_getaffinity"):
        return min([len(os.sched_getaffinity(0)), *_cores_in_cgroups()])
    return os.cpu_count() or 1


def size_of(shapes: PyTree) -> int:
    """The bytes in some arrays."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def _free_on_card(number: int) -> int:
    """From NVIDIA's driver, which numbers the cards as JAX does."""
    card, context = ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    try:
        _ask_driver("cuDeviceGet", ctypes.byref(card), number)
        _ask_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
        _ask_driver("cuCtxPushCurrent_v2", context)
        _ask_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        _ask_driver("cuCtxPopCurrent_v2", ctypes.byref(context))
        _ask_driver("cuDevicePrimaryCtxRelease_v2", card)
    except OSError:
        raise InputError(
            "JAX does not say how much of the device's memory is free. Unset "
            "XLA_PYTHON_CLIENT_ALLOCATOR, or give the sweep memory_gb."
        ) from None
    return free.value


def _ask_driver(function: str, *arguments: Any) -> None:
    if ctypes.CDLL("libcuda.so.1")[function](*arguments):
        raise OSError(f"{function} failed")


def _cgroups(controller: str) -> Iterator[Path]:
    """Containers and Slurm set limits on the process's cgroup, or on one above it."""
    for line in _text_of(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            mount = _ROOT / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            mount = _ROOT / "sys/fs/cgroup" / controller
        else:
            continue
        own = Path(path.lstrip("/"))
        yield from (mount / cgroup for cgroup in (own, *own.parents))


def _left_in_cgroups() -> Iterator[int]:
    for cgroup in _cgroups("memory"):
        for limit_name, use_name in _MEMORY_IN_CGROUPS:
            limit = _text_of(cgroup / limit_name)
            if limit.isdecimal():
                counters = dict(map(str.split, _text_of(cgroup / "memory.stat").splitlines()))
                yield int(limit) - int(counters.get(use_name, 0))


def _cores_in_cgroups() -> Iterator[int]:
    for cgroup in _cgroups("cpu"):
        version_1 = _text_of(cgroup / "cpu.cfs_quota_us"), _text_of(cgroup / "cpu.cfs_period_us")
        quota, period = _text_of(cgroup / "cpu.max").split() or version_1
        if quota.isdecimal():
            yield math.ceil(int(quota) / int(period))


def _text_of(path: Path) -> str:
    """Empty if this system has no such file, or hides it."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _left_under_ulimits() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                yield limit - taken


def count_operations(trace: Jaxpr) -> int:
    """Each is counted once, however often a loop repeats it, as a compiler meets it."""
    inner = (each for operation in trace.eqns for each in jaxprs_in_params(operation.params))
    return len(trace.eqns) + sum(map(count_operations, inner))


class Footprint(NamedTuple):
    """Bytes in all the arrays of a function. Both are on the high side: a compiler fuses."""

    held: int  # if all were in memory at once
    written: int  # counting every pass of a loop


def footprint(function: Callable, *arguments: Any) -> Footprint:
    held, written = footprint_of_trace(jax.make_jaxpr(function)(*arguments).jaxpr)
    return Footprint(held + size_of(arguments), written + size_of(arguments))


def footprint_of_trace(trace: Jaxpr) -> Footprint:
    held = written = 0
    for operation in trace.eqns:
        results = size_of([x.aval for x in operation.outvars if hasattr(x.aval, "dtype")])
        inner = [footprint_of_trace(each) for each in jaxprs_in_params(operation.params)]
        passes = operation.params.get("length", 1)
        held += results + sum(each.held for each in inner)
        written += passes * sum(each.written for each in inner) if inner else results
    return Footprint(held, written)
