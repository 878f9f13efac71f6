"""Where the time of a real sweep goes: steps, measuring, saving, analysis and the report.

usage: python -m bench.sweep [RECIPE] key=value ... [against=COMMIT]
       python -m bench.sweep against=script

The arguments are the sweep command's. Without out=, the folder is temporary.

With a commit, it times the wait for the report beside that commit's, on the same trained networks.
`against=script` times a small task from command to report, beside a hand-written vmap script.
"""

import contextlib
import resource
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd

from bench.processes import CLONE, as_words, checked_out, time_module
from repuniv_jax import run_sweep
from repuniv_jax._core import command
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline import sweep
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._analysis import runs
from repuniv_jax.subleq import SubleqTask

_ROUNDS = 3


def _main(recipes: list[str], settings: dict[str, str]) -> None:
    against = settings.pop("against", None)
    with tempfile.TemporaryDirectory() as scratch:
        if against == "script":
            return _beside_the_script(settings, Path(scratch))
        settings.setdefault("out", f"{scratch}/sweep")
        if against:
            return _beside_a_commit(against, recipes, settings, Path(scratch))
        return _by_part(recipes, settings)


def _beside_the_script(settings: dict[str, str], scratch: Path) -> None:
    rows = []
    for number in range(_ROUNDS):
        words = as_words(settings | {"out": f"{scratch}/{number}"})
        rows.append(("script", *time_module(CLONE, "bench.small.by_hand")[:2]))
        rows.append(("repuniv_jax", *time_module(CLONE, "bench.small.as_a_sweep", *words)[:2]))
    table = pd.DataFrame(rows, columns=["contender", "seconds", "CPU seconds"])
    medians = table.groupby("contender").median()
    medians.loc["ratio"] = medians.loc["repuniv_jax"] / medians.loc["script"]
    print(medians.to_string(float_format="{:.2f}".format))


def _beside_a_commit(
    commit: str, recipes: list[str], settings: dict[str, str], scratch: Path
) -> None:
    """The commit trains, since a later release can always open its folder."""

    def sweep_in(tree: Path, **changes: str) -> Any:
        return time_module(tree, "repuniv_jax.sweep", *recipes, *as_words(settings | changes))

    waits = {}
    with checked_out(commit) as earlier:
        sweep_in(earlier, analysis="false")
        for name, tree in ((commit, earlier), ("this clone", CLONE)):
            copy = shutil.copytree(settings["out"], scratch / str(len(waits)))
            (copy / "analysis.nc").unlink()
            timed = sweep_in(tree, out=str(copy))
            waits[name] = timed.first("Report:")[0] - timed.first("Analysing")[0]
            print(f"The wait for the report with {name}: {waits[name]:.1f} s.", flush=True)
    print(f"Ratio: {waits['this clone'] / waits[commit]:.2f}.")


def _by_part(recipes: list[str], settings: dict[str, str]) -> None:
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
