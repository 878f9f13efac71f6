"""Joining a sweep's other processes, and agreeing on who takes which devices."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state

from repuniv_jax._core.errors import InputError
from repuniv_jax._engine.hosts import from_every_process

_HEARTBEAT_SECONDS = 20  # how long the others outlive a process that has died
_MILLISECONDS_TO_WAIT = 300_000


def join(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Join the sweep's other processes. Without a coordinator, JAX asks the cluster."""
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


def leave() -> None:
    """Part from the other processes, which need not wait for the analysis."""
    from_every_process(np.int32(0))
    jax.distributed.shutdown()


def share_devices(devices: int | str) -> None:
    """After `join`: split GPUs among the processes that see the same ones, and check the result.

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
    return [by_number.get(x, x) for x in chosen.split(",") if x in by_number or "-" in x[1:]]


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
