"""Deciding which stacks take their gradient from a native kernel."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from repuniv_jax._core.errors import InputError, NoKernel
from repuniv_jax._core.target import on_cpu
from repuniv_jax._core.task import HasKernel
from repuniv_jax._engine import hosts
from repuniv_jax._engine.learner import Learner


def choose_kernels(learners: Sequence[Learner], setting: str) -> tuple[list[Learner], str]:
    """The learners with `native` set, and why not, if a kernel was wanted and cannot be had."""
    if setting == "xla" or not any(learner.training.steps for learner in learners):
        return list(learners), ""
    tasks = [learner.task for learner in learners]
    covered = [x for x in tasks if on_cpu() and isinstance(x, HasKernel) and x.fits_kernel]
    obstacle = _obstacle(covered)
    if setting == "native" and (obstacle or not covered):
        reason = obstacle or (
            "it serves only a CPU, and not this task, model or way to compute the gradient"
        )
        raise InputError(f"kernel=native: {reason}. Or give kernel=xla.")
    chosen = [dataclasses.replace(x, native=x.task in covered and not obstacle) for x in learners]
    return chosen, obstacle


def kernel_names(learners: Sequence[Learner]) -> str:
    """`native`, `xla`, or `native,xla`."""
    return ",".join(sorted({"native" if learner.native else "xla" for learner in learners}))


def _obstacle(tasks: Sequence[HasKernel]) -> str:
    obstacle = ""
    try:
        for task in tasks:
            task.load_kernel()
    except NoKernel as error:
        obstacle = str(error)
    if hosts.from_every_process(np.int32(bool(obstacle))).any():
        return obstacle or "another host could not build it"
    return ""
