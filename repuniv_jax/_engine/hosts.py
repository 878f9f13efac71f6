"""Devices and processes: finding them, sharing them out, and moving arrays between them."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state
from jax.experimental import multihost_utils
from jax.extend.core import jaxpr_as_fun
from jax.sharding import AbstractMesh, Mesh, NamedSharding, use_abstract_mesh
from jaxtyping import PyTree

from repuniv_jax._config.declared import Invocation
from repuniv_jax._core.errors import InputError
from repuniv_jax._device.waves import usable_cores

RUN_AXIS = "run"

_HEARTBEAT_SECONDS = 20  # how long the others outlive a process that has died
_MILLISECONDS_TO_WAIT = 300_000


def join(invocation: Invocation) -> None:
    """Take this process's devices, and meet the sweep's other processes if it has any."""
    claim_cores(invocation.devices)
    if invocation.has_several_processes:
        _connect(invocation.coordinator, invocation.num_processes, invocation.process_id)
        _share_devices(invocation.devices)


def leave(invocation: Invocation) -> None:
    """Part from the other processes, which need not wait for the analysis."""
    if invocation.has_several_processes:
        on_any_host(False)  # waits for them
        jax.distributed.shutdown()


def claim_cores(devices: int | str) -> None:
    """Ask for one CPU device per core. This only works before JAX's first computation."""
    already_chosen = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if devices == "auto" and (already_chosen or jax.config.values["jax_num_cpu_devices"] > 0):
        return
    with contextlib.suppress(RuntimeError):
        jax.config.update("jax_num_cpu_devices", usable_cores() if devices == "auto" else devices)


@contextlib.contextmanager
def refusing_together() -> Iterator[None]:
    """If one process meets bad input in this block, all raise, so that none is left waiting."""
    try:
        yield
    except InputError:
        on_any_host(True)
        raise
    if on_any_host(False):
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


def on_any_host(is_so: bool) -> bool:
    return bool(from_every_process(np.int32(is_so)).any())


def to_devices(arrays: PyTree, sharding: NamedSharding) -> PyTree:
    # Copies, because the program overwrites its input, and on a CPU that may alias the host's.
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, lambda at: x[at].copy()), arrays
    )


def to_host(arrays: PyTree) -> PyTree:
    if jax.process_count() == 1:
        return jax.device_get(arrays)
    return multihost_utils.process_allgather(arrays, tiled=True)


def as_on_one_device(function: Callable, *arguments: PyTree) -> PyTree:
    """`function(*arguments)`, traced outside the mesh of devices.

    Inside it a constant has another type than a computed array, and equinox refuses to put one
    in the place of the other.
    """
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    with use_abstract_mesh(AbstractMesh((), ())):
        trace, returned = jax.make_jaxpr(function, return_shape=True)(*shapes)
    results = jaxpr_as_fun(trace)(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(returned), results)


def describe_devices(mesh: Mesh) -> dict[str, str | int]:
    device = mesh.devices.flat[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "count": mesh.size,
        "processes": jax.process_count(),
    }


def _connect(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Without a coordinator, JAX asks the cluster."""
    # Its preemption service would swallow SIGTERM, on which a sweep saves and stops.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator is None:
        try:
            return jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        except ValueError:
            raise InputError(
                "detect_cluster=true found no cluster. Run under srun or on a TPU pod, or give "
                "coordinator, num_processes and process_id."
            ) from None
    host = coordinator.rpartition(":")[0]
    is_loopback = host in ("localhost", "[::1]") or host.startswith("127.")
    return jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        coordinator_bind_address=coordinator if is_loopback else None,
    )


def _share_devices(devices: int | str) -> None:
    """Split GPUs among the processes that see the same ones, and check the result.

    Left to itself, JAX gives a Slurm task one GPU however many it has, and gives every GPU to
    each of two processes that were started by hand.
    """
    seen = _exchange(_visible_gpus())
    try:
        shares = [_share_of_gpus(seen, process, devices) for process in range(len(seen))]
        if own := shares[global_state.process_id]:
            jax.config.update("jax_cuda_visible_devices", ",".join(map(str, own)))
        _check_alike([jax.local_devices(process) for process in range(jax.process_count())])
    except InputError:
        jax.distributed.shutdown()  # every process has come to the same refusal
        raise


def _share_of_gpus(seen: Sequence[list[str]], process: int, devices: int | str) -> list[int]:
    """Which of the GPUs that a process sees it should take."""
    gpus = seen[process]
    sharers = [other for other, theirs in enumerate(seen) if theirs == gpus]
    each = len(gpus) // len(sharers)
    if gpus and not each:
        raise InputError(
            f"{len(sharers)} processes on one host share {len(gpus)} GPU{'s' * (len(gpus) > 1)}. "
            "Start at most one process for each GPU. One process can use them all."
        )
    first = sharers.index(process) * each
    return list(range(first, first + each))[: devices if isinstance(devices, int) else None]


def _check_alike(by_process: Sequence[Sequence[Any]]) -> None:
    offers = [f"{len(devices)} x {devices[0].device_kind}" for devices in by_process]
    if len(set(offers)) > 1:
        other = next(process for process, offer in enumerate(offers) if offer != offers[0])
        raise InputError(
            f"The hosts are unequal: process 0 has {offers[0]}, and process {other} has "
            f"{offers[other]}. Use devices of one kind, and give every process "
            f"devices={min(map(len, by_process))}."
        )


def _visible_gpus() -> list[str]:
    """The identities of the GPUs that JAX is about to take, asked without starting it on them."""
    if (
        not _will_use_cuda()
        or "JAX_LOCAL_DEVICE_IDS" in os.environ
        or not shutil.which("nvidia-smi")
    ):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    present = answer.stdout.split() if answer.returncode == 0 else []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return present
    by_number = {str(number): gpu for number, gpu in enumerate(present)}
    named = [by_number.get(x.strip(), x.strip()) for x in chosen.split(",")]
    # CUDA reads the list up to the first entry that names no GPU.
    return list(itertools.takewhile(lambda x: x.startswith(("GPU-", "MIG-")), named))


def _will_use_cuda() -> bool:
    platforms = jax.config.values["jax_platforms"] or "cuda"
    has_plugin = any("cuda" in x.name for x in metadata.entry_points(group="jax_plugins"))
    return has_plugin and ("cuda" in platforms or "gpu" in platforms)


def _exchange(own: list[str]) -> list[list[str]]:
    """Every process's list. JAX's public ways to share data would start the devices first."""
    store: Any = global_state.client
    store.key_value_set(f"repuniv_jax/gpus/{global_state.process_id}", json.dumps(own))
    return [
        json.loads(store.blocking_key_value_get(f"repuniv_jax/gpus/{x}", _MILLISECONDS_TO_WAIT))
        for x in range(global_state.num_processes)
    ]
