"""Deciding which stacks take their gradient from a native kernel."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from repuniv_jax._core.errors import InputError, NoKernel
from repuniv_jax._core.target import platform
from repuniv_jax._core.task import HasKernel, Task
from repuniv_jax._engine import hosts, kernel_check
from repuniv_jax._engine.learner import Learner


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
    if not (isinstance(task, HasKernel) and task.fits_kernel):
        return None
    return getattr(task, "kernel_precisions", {"cpu": "float32"}).get(platform())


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
            kernel_check.load_checked(learner.task, learner.training.precision)
    except NoKernel as error:
        obstacle = str(error)
    if hosts.from_every_process(np.int32(bool(obstacle))).any():
        return obstacle or "another host could not use it"
    return ""
