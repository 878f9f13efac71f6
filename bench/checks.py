"""The stages of `bench.accelerator` that hold an accelerator's results against the CPU's."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

from bench import contenders
from bench.contenders import Workload
from bench.stage import Setup, report
from repuniv_jax import run_sweep
from repuniv_jax._core.numerics import tracing_for
from repuniv_jax._engine import soap as optimiser
from repuniv_jax._engine.kernels import kernel_precision
from repuniv_jax._engine.step import step

# Adam would turn rounding noise into steps of full size.
_PLAIN_DESCENT = {"optimizer": "sgd", "lr": 1, "weight_decay": 0}


def check(setup: Setup) -> None:
    device = jax.local_devices()[0]
    report(device=device.device_kind, count=jax.local_device_count(), jax=jax.__version__)
    _require("step", _steps_from_cpu(setup.group | _PLAIN_DESCENT, 3), 1e-3)  # TF32 would fail


def kernel(setup: Setup) -> None:
    """`precision=mixed` through XLA, and then through the fused kernel."""
    settings = setup.group | _PLAIN_DESCENT | {"precision": "mixed"}
    _require("mixed", _steps_from_cpu(settings | {"kernel": "xla"}, 3), 3e-3)
    if kernel_precision(contenders.origin_of(Workload("paper", settings)).task) != "mixed":
        report(skipped="the fused kernel needs an NVIDIA card from Ampere on")
        return
    _require("kernel", _steps_from_cpu(settings | {"kernel": "native"}, 3), 3e-3)


def soap(setup: Setup) -> None:
    """Steps across a refresh, and a refresh from the tiny gradients of late training."""
    # With a large epsilon it matters little which basis rounding picks where gradients are zero.
    settings = setup.group | {"optimizer": "soap", "lr": 1, "eps": 1, "weight_decay": 0}
    _require("soap", _steps_from_cpu(settings, 3), 1e-2)
    gradient = np.random.default_rng(0).normal(size=(64, 256)).astype(np.float32)
    late = 1e-24 * gradient @ gradient.T, np.eye(64, dtype=np.float32)
    with _on_the_cpu():
        expected = jax.jit(lambda *x: optimiser.power_step(*x))(*late)
    found = jax.jit(lambda *x: optimiser.power_step(*x))(*late)
    _require("soap_basis", np.abs(np.abs(found) - np.abs(expected)).max(), 1e-2)


def analysis(setup: Setup) -> None:
    """Both analyse the same networks."""
    settings = setup.group | {"seeds": 2, "steps": 30, "snapshots": 2, "verbose": False}
    folder = setup.scratch / "analysis"
    with mock.patch("repuniv_jax._pipeline.reporting.write_page"):
        found: Any = run_sweep(out=folder, **settings)
        found = found.analysis.load()
        (folder / "analysis.nc").unlink()
        with _on_the_cpu():
            again: Any = run_sweep(out=folder, **settings)
    # Scalars only: rounding may move a single neuron between two irreps that fit it equally well.
    names = [
        x for x, values in found.items() if values.dims == ("run",) and values.dtype.kind == "f"
    ]
    ours, expected = (x[names].to_dataarray().fillna(-1).values for x in (found, again.analysis))
    _require("analysis", np.max(np.abs(ours - expected) / (1 + np.abs(expected))), 1e-2)


def _steps_from_cpu(settings: dict[str, Any], steps: int) -> float:
    """How far seed 0 ends from where the CPU's plain JAX takes it, over how far that is."""
    workload = Workload("paper", settings)
    with _on_the_cpu():
        (stack,), _ = workload.prepare(1)
        learner = stack.learner
        state = first = jax.jit(learner.init)(stack.first_start)
        for number in range(steps):
            state = step(learner, state, np.int32(number))
            if number == 0 and learner.refresh_every:
                state = jax.jit(learner.refresh)(state)
        origin, expected = (contenders.flat(learner.unpacked(x.params)) for x in (first, state))
    ours = contenders.ours(workload, 2)
    ours.advance(steps)
    error = np.linalg.norm(contenders.flat(ours.first_params()) - expected)
    return float(error / np.linalg.norm(expected - origin))


def _require(name: str, difference: Any, most: float) -> None:
    report(checked=name, difference_from_cpu=float(difference), allowed=most)
    if not difference < most:
        raise SystemExit(f"{name} is {difference:.2g} off the CPU's.")


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    with tracing_for("cpu"), jax.default_device(jax.devices("cpu")[0]):
        yield
