"""Where the time of a real sweep goes: steps, measuring, saving, analysis and the report.

usage: python -m bench.sweep [RECIPE] key=value ...

The arguments are the sweep command's. Without out=, the folder is temporary.
"""

import contextlib
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

from repuniv_jax import run_sweep
from repuniv_jax._core import command
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline import sweep
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._analysis import runs
from repuniv_jax.subleq import SubleqTask


def _main(recipes: list[str], settings: dict[str, str]) -> None:
    spent: Any = Counter()

    def timed(part: str, function: Callable) -> Callable:
        def wrapper(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments)
            spent[part] += time.perf_counter() - started
            return result

        return wrapper

    step, measure = timed("steps", Trainer.advance), timed("measuring", Trainer.advance)

    def step_then_measure(trainer: Trainer, ranges: Sequence[Any]) -> Any:
        """The same work in two calls, so that each can be timed."""
        blank = step(trainer, [step_range(x.first, x.stop) for x in ranges])
        in_place = [step_range(x.stop, x.stop, measure=x.measure) for x in ranges]
        return measure(trainer, in_place) if any(x.measure for x in ranges) else blank

    parts = [(sweep, "train", "training"), (sweep, "write_report", "report")]
    parts += [(Trainer, name, "compiling") for name in ("__init__", "start")]
    parts += [(task, "analyse", "analysis") for task in (GroupTask, SubleqTask)]
    parts.append((runs, "circuits_of_runs", "circuits"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Trainer, "advance", step_then_measure))
        for owner, name, part in parts:
            stack.enter_context(mock.patch.object(owner, name, timed(part, getattr(owner, name))))
        settings.setdefault("out", stack.enter_context(tempfile.TemporaryDirectory()))
        timed("all", lambda: run_sweep(*recipes, **settings))()

    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"\nIn all {spent['all']:.0f} s, and {kilobytes / 2**20:.2f} GB at most.")
    if spent["steps"]:
        training = spent["training"] - spent["compiling"]
        print(
            f"Training took {training:.0f} s: {spent['steps'] / training:.1%} in bare steps, "
            f"{spent['measuring'] / training:.1%} measuring, and the rest saving."
        )
    print(f"The analysis took {spent['analysis']:.1f} s, and the report {spent['report']:.1f} s.")
    if spent["circuits"]:
        print(f"Of the analysis, {spent['circuits']:.1f} s went into fitting rho-set circuits.")


if __name__ == "__main__":
    command.run(_main, lambda: __doc__)
