"""The stages of `bench.accelerator`, which runs each as a process of its own.

On a CPU they take an accelerator's code paths, so that those are what gets checked.
"""

import contextlib
import importlib.util
import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil

from bench import checks, contenders
from bench.contenders import Contender, Workload
from bench.stage import Setup, report
from repuniv_jax import run_sweep
from repuniv_jax._config.declared import PRECISIONS
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core import command
from repuniv_jax._core.numerics import on_cpu, platform, tracing_for
from repuniv_jax._core.settings import flag
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.stacks import make_stacks
from repuniv_jax._engine.trainer import Trainer

_SMALL_SUBLEQ = {"machine": "8x5bit", "d_model": 8, "n_layers": 1, "d_mlp": 8, "batch_size": 8}


def sweep(setup: Setup) -> None:
    """The main job, from a new process with an empty cache to its report."""
    settings = setup.group | ({"steps": 60} if setup.small else {})
    results: Any = run_sweep(out=setup.scratch / "sweep", **settings)
    report(
        seconds_to_report=time.time() - psutil.Process().create_time(),
        training_seconds=results.summary["training_seconds"],
        runs=len(results.runs),
        grokked=int(results.runs.grok_step.notna().sum()),
    )
    shutil.copy(results.folder / "report.html", setup.out)


def untuned(setup: Setup) -> None:
    _time_paper(setup, autotune=False)


def tuned(setup: Setup) -> None:
    _time_paper(setup, autotune=True)


def pytorch(setup: Setup) -> None:
    if not importlib.util.find_spec("torch"):
        report(skipped="PyTorch is not installed")
        return
    from bench.pytorch_peers import DEVICE, peers

    # On the CPU, so that JAX leaves the card's memory to PyTorch.
    jax.config.update("jax_platforms", "cpu")
    origin = contenders.origin_of(Workload("paper", setup.group))
    for peer in peers("mlp", origin, compiled=False):
        report(contender=peer.name, device=DEVICE, seed_steps_per_s=_rate(peer, 1, setup))


def subleq(setup: Setup) -> None:
    """Compile and start `subleq-study`, and time its steps."""
    small = _SMALL_SUBLEQ | {"arms": "subneg,gelu,adamw"}
    config = configure("subleq-study", small if setup.small else {})
    stacks, started = make_stacks(config), time.monotonic()
    trainer = Trainer(stacks, config.invocation)
    report(stacks=len(stacks), compile_seconds=time.monotonic() - started)
    trainer.start()
    before = trainer.advance([step_range(0, 1, measure=True)] * len(stacks))
    report(seconds_to_first_step=time.time() - psutil.Process().create_time())
    steps, started = 20 if setup.small else 100, time.monotonic()
    after = trainer.advance([step_range(1, 1 + steps, measure=True)] * len(stacks))
    per_step = (time.monotonic() - started) / steps
    first, last = (np.concatenate([x["test_loss"] for x in each]) for each in (before, after))
    report(
        seconds_per_step=per_step,
        training_minutes=per_step * stacks[0].steps / 60,
        first_loss=float(first.mean()),
        last_loss=float(last.mean()),
    )
    if not np.isfinite(last).all():
        raise SystemExit("A network has diverged.")


def _time_paper(setup: Setup, *, autotune: bool) -> None:
    if autotune and platform() != "gpu":
        report(skipped="only a GPU tunes")
        return
    for precision in PRECISIONS[:2] if setup.small else PRECISIONS:
        workload = Workload("paper", setup.group | {"precision": precision, "autotune": autotune})
        ours = contenders.ours(workload, setup.group["seeds"])
        rate = _rate(ours, ours.burst, setup)
        report(
            precision=precision,
            kernel=ours.kernel,
            compile_seconds=ours.compile_seconds,
            seed_steps_per_s=rate,
            paper_minutes=(ours.compile_seconds + 250_000 * ours.seeds / rate) / 60,
        )


def _rate(contender: Contender, multiple_of: int, setup: Setup) -> float:
    """Seed-steps per second, once it is warm."""

    def seconds(steps: int) -> float:
        started = time.perf_counter()
        contender.advance(steps)
        return time.perf_counter() - started

    seconds(multiple_of)
    steps = multiple_of * math.ceil(setup.seconds_to_time / seconds(multiple_of))
    return contender.seeds * steps / seconds(steps)


_CHECKS = checks.check, checks.kernel, checks.soap, checks.analysis
_STAGES: dict[str, Callable[[Setup], None]] = {
    stage.__name__: stage for stage in (*_CHECKS, sweep, untuned, pytorch, subleq, tuned)
}


def _main(names: list[str], settings: dict[str, str]) -> None:
    setup = Setup(flag(settings["small"]), Path(settings["scratch"]), Path(settings["out"]))
    (name,) = names
    is_pretending = name != "pytorch" and on_cpu()
    with tracing_for("gpu") if is_pretending else contextlib.nullcontext():
        _STAGES[name](setup)


if __name__ == "__main__":
    command.run(_main, lambda: __doc__)
