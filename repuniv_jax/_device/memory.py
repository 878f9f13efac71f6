"""How much memory a device has to offer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil
from jaxtyping import PyTree

GIGABYTE = 1e9
_USABLE_SHARE = 0.9
_ROOT = Path("/")
# For cgroups of version 2 and 1: the mount, the limit, and the use that cannot be reclaimed.
_CGROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def usable_bytes(device: Any, sharers: int = 1) -> float:
    """What a program may plan for on one device. `sharers` CPU devices share the host's memory."""
    if statistics := device.memory_stats():
        return _USABLE_SHARE * (statistics["bytes_limit"] - statistics["bytes_in_use"])
    left = [psutil.virtual_memory().available, *_left_in_cgroups(), *_left_under_ulimits()]
    return _USABLE_SHARE * max(min(left), 0) / sharers


def size_of(shapes: PyTree) -> int:
    """The bytes in some arrays."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def _left_in_cgroups() -> Iterator[int]:
    """Containers and Slurm limit memory this way, on the process's cgroup or on one above it."""
    memberships = _ROOT / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, own = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        mount, limit_name, use_name = _CGROUP_FILES[controller]
        for cgroup in (Path(own.lstrip("/")), *Path(own.lstrip("/")).parents):
            limit = _ROOT / mount / cgroup / limit_name
            if limit.exists() and limit.read_text().strip() != "max":
                counters = limit.with_name("memory.stat")
                lines = counters.read_text().splitlines() if counters.exists() else []
                yield int(limit.read_text()) - int(dict(map(str.split, lines)).get(use_name, 0))


def _left_under_ulimits() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                yield limit - taken
