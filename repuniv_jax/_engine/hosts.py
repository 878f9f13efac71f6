"""Devices and processes: finding them, and moving arrays between them and the host."""

import contextlib
import os
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jaxtyping import PyTree

from repuniv_jax._core.errors import InputError
from repuniv_jax._engine.program import RUN_AXIS


def claim_cores(devices: int | str) -> None:
    """Ask for one CPU device per core. This only works before JAX's first computation."""
    already_chosen = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if devices == "auto" and (already_chosen or jax.config.values["jax_num_cpu_devices"] > 0):
        return
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", cores if devices == "auto" else devices)


@contextlib.contextmanager
def refusing_together() -> Iterator[None]:
    """If one process meets bad input in this block, all raise, so that none is left waiting."""
    try:
        yield
    except InputError:
        from_every_process(np.int32(1))
        raise
    if from_every_process(np.int32(0)).any():
        raise InputError("Another process of this sweep refused to go on. See its message.")


def make_mesh(devices: int | str, runs: int) -> Mesh:
    local = jax.local_device_count()
    if isinstance(devices, int) and devices > local:
        raise InputError(f"devices={devices}, but JAX has only {local} here. Ask for fewer.")
    each = min(devices if isinstance(devices, int) else local, runs)
    chosen = [d for p in range(jax.process_count()) for d in jax.local_devices(p)[:each]]
    return Mesh(np.array(chosen), (RUN_AXIS,))


def is_leader() -> bool:
    """Whether this is the one process that writes and prints."""
    return jax.process_index() == 0


def from_every_process(values: PyTree) -> PyTree:
    """Each process's `values`, stacked. It also waits for all of them."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda value: np.asarray(value)[None], values)
    return multihost_utils.process_allgather(values)


def leaders_word(answer: bool) -> bool:
    """The first process's answer, on all of them."""
    return bool(from_every_process(np.int32(answer))[0])


def to_devices(arrays: PyTree, sharding: NamedSharding) -> PyTree:
    # Copies, because the program overwrites its input, and on a CPU that may alias the host's.
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, lambda at: x[at].copy()), arrays
    )


def to_host(arrays: PyTree) -> PyTree:
    if jax.process_count() == 1:
        return jax.device_get(arrays)
    return multihost_utils.process_allgather(arrays, tiled=True)


def describe_devices(mesh: Mesh) -> dict[str, str | int]:
    device = mesh.devices.flat[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "count": mesh.size,
        "processes": jax.process_count(),
    }
