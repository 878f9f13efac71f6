"""Deciding which stacks take their gradient from a native kernel, and checking it first.

The check is a process of its own. A bad kernel can end the process that calls it, or hang it, and a
failed launch leaves a GPU unusable for the rest of that process.
"""

import contextlib
import dataclasses
import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, UInt32

from repuniv_jax._core.errors import InputError, NoKernel, shorten
from repuniv_jax._core.files import cache_folder, write_atomically
from repuniv_jax._core.numerics import on_cpu, platform, ratio
from repuniv_jax._core.optional_parts import part_of
from repuniv_jax._core.task import Params, Task
from repuniv_jax._device import compiling
from repuniv_jax._device.mapping import over_wave
from repuniv_jax._engine import hosts
from repuniv_jax._engine.rounding import value_and_gradient
from repuniv_jax._engine.step import Learner, fresh_start, step_key

_MOST_DIFFERENCE = 3e-3  # of the gradient's size. Leaving out one of S5's pairs makes 1e-2
_MOST_SECONDS = 600
_GAIN_OF_ALL_MATRICES = 16  # shared among them, so that a deep network does not magnify rounding

_passed: set[object] = set()


def choose_kernels(learners: Sequence[Learner], setting: str) -> tuple[list[Learner], str]:
    """The learners with `native` set, and why not, if a kernel was wanted and cannot be had."""
    if setting == "xla" or not any(learner.training.steps for learner in learners):
        return list(learners), ""
    covered = [x for x in learners if x.training.precision == kernel_precision(x.task)]
    obstacle = _obstacle(covered)
    if setting == "native" and (obstacle or not covered):
        reason = obstacle or _why_none(learners)
        raise InputError(f"kernel=native: {reason}. Give kernel=xla to go on without it.")
    chosen = [dataclasses.replace(x, native=x in covered and not obstacle) for x in learners]
    return chosen, obstacle


def kernel_precision(task: Task) -> str | None:
    """The precision at which a kernel serves this task on this device, if one does."""
    if not part_of(task, "fits_kernel"):
        return None
    return part_of(task, "kernel_precisions").get(platform())


def kernel_names(learners: Sequence[Learner]) -> str:
    """`native`, `xla`, or `native,xla`."""
    return ",".join(sorted({"native" if learner.native else "xla" for learner in learners}))


def _why_none(learners: Sequence[Learner]) -> str:
    for learner in learners:
        if precision := kernel_precision(learner.task):
            return f"on this device the kernel serves only precision={precision}"
    return "no kernel serves this task and model on this device"


def _obstacle(learners: Sequence[Learner]) -> str:
    obstacle = ""
    try:
        for learner in learners:
            load_checked(learner.task, learner.training.precision)
    except NoKernel as error:
        obstacle = str(error)
    if hosts.on_any_host(bool(obstacle)):
        return obstacle or "another host could not use it"
    return ""


def load_checked(task: Any, precision: str) -> None:
    """Make the task's kernel ready, or raise `NoKernel`. A build that has passed is remembered."""
    build, device = task.load_kernel(), jax.local_devices()[0]
    trial = build or task, precision, device.device_kind, device.client.platform_version
    digest = hashlib.sha256(repr((trial, jaxlib.__version__)).encode()).hexdigest()
    record = cache_folder() / "checked" / digest[:20]
    if trial in _passed or (build and record.is_file()):
        return
    difference = _difference_in_another_process(task, precision, device)
    if not difference <= _MOST_DIFFERENCE:
        reason = f"its gradient is wrong, by {difference:.1%} in a trial"
        if on_cpu():
            reason += ". Check CXX and CXXFLAGS"
        raise NoKernel(reason)
    _passed.add(trial)
    if build:
        with contextlib.suppress(OSError):  # without a cache, each process checks for itself
            write_atomically(record, f"{difference}\n")


def difference_from_definition(task: Any, precision: str) -> float:
    """How far the kernel's gradient is from that of `task.loss`, as a share of the latter."""

    def of_run(seed: UInt32[Array, ""]) -> Float[Array, ""]:
        params, data = fresh_start(task, seed, seed)
        params, step = _at_a_telling_size(params), jnp.int32(0)

        def gradient(loss: Any, data: Any) -> Float[Array, "weights"]:
            key = step_key(seed, step)
            _, found = value_and_gradient(lambda x: loss(x, data, key, step), params, precision)
            return ravel_pytree(found)[0]

        defined = gradient(task.loss, data)
        native = gradient(task.kernel_loss, part_of(task, "kernel_data")(data))
        return ratio(jnp.linalg.norm(native - defined), jnp.linalg.norm(defined))

    seeds = np.arange(1 if on_cpu() else 2, dtype=np.uint32)  # a GPU's launch has several
    program = jax.jit(over_wave(of_run, len(seeds)))
    return float(np.max(compiling.build(program, seeds, effort=compiling.Effort.ONCE)(seeds)))


def _at_a_telling_size(params: Params) -> Params:
    """With tiny weights even a wrong softmax is right, and with huge ones a right one overflows."""
    matrices = sum(x.ndim > 1 for x in jax.tree.leaves(params))
    gain = _GAIN_OF_ALL_MATRICES ** (1 / max(matrices, 4))

    def rescaled(weights: Array) -> Array:
        if weights.ndim < 2:
            return weights
        return ratio(gain * weights, jnp.sqrt(len(weights) * jnp.mean(weights**2)))

    return jax.tree.map(rescaled, params)


def _difference_in_another_process(task: Any, precision: str, device: Any) -> float:
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "JAX_PLATFORMS": "cpu" if on_cpu() else "cuda",
        "CUDA_VISIBLE_DEVICES": _name_of_card(device.local_hardware_id or 0),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # this process holds most of the card
    }
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=cloudpickle.dumps((task, precision)),
            env=environment,
            capture_output=True,
            timeout=_MOST_SECONDS,
        )
    except (subprocess.TimeoutExpired, OSError, TypeError) as error:
        raise NoKernel(f"it could not be checked ({shorten(error, 150)})") from None
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = shorten(last_words, 150) or f"exit status {done.returncode}"
        raise NoKernel(f"it failed in a trial ({cause})")
    return float(done.stdout.split()[-1])


def _name_of_card(number: int) -> str:
    """JAX counts only the cards that the user, or Slurm, has made visible."""
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible.split(",")[number].strip()
    return str(number)


def _main() -> None:
    task, precision = cloudpickle.load(sys.stdin.buffer)
    task.load_kernel()
    print(difference_from_definition(task, precision))


if __name__ == "__main__":
    _main()
