"""Training speed against its peers, interleaved in one run, on whatever device is here.

usage: python -m bench.training [key=value ...]
"""

import importlib.util
import json
import math
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench import contenders, peak
from bench.contenders import OURS, OURS_ON_XLA, Contender, Origin, Workload, flat
from repuniv_jax import InputError
from repuniv_jax._core.command import run_command
from repuniv_jax._core.numerics import on_cpu
from repuniv_jax._core.settings import (
    Settings,
    choice,
    integer,
    setting,
    split_list,
    text,
)
from repuniv_jax._engine.hosts import claim_cores

# AdamW at a constant rate throughout, so that every peer can take the very same step.
WORKLOADS = {
    "mlp": Workload("paper", {}),
    "transformer": Workload("paper", {"model": "transformer", "train_frac": 0.6}),
    "subleq": Workload(
        "subleq",
        {"optimizer": "adamw", "lr": 1e-3, "schedule": "constant", "warmup_steps": 0, "clip": None},
    ),
}
_CHECK_STEPS = 2
_SAMPLE_SECONDS, _SECONDS_PER_CONTENDER = 0.5, 8
_LEAST_STEPS = {"mlp": 10}  # a sweep's legs are far longer, so their set-up should not count


def _listed(parse: Callable) -> Callable:
    return lambda value: [parse(item) for item in split_list(value)]


@dataclass(frozen=True)
class _Options(Settings):
    workloads: Any = setting("mlp,transformer,subleq", _listed(choice(*WORKLOADS)), "which to time")
    seeds: Any = setting("1,8,50,500", _listed(integer(1, 10_000)), "stack sizes to time")
    rounds: int = setting(5, integer(1, 100), "samples of each; slow contenders get fewer")
    out: str = setting("runs/bench", text, "folder for training.json and training.png")


def step_flops(name: str, task: Any) -> float:
    """The matrix-product operations in one of our steps: a forward pass, and twice that back."""
    if name == "subleq":
        d, positions, rows = task.d_model, task.machine.positions, 2 + task.scored_cells
        per_query = 2 * d * d + 2 * d * task.d_mlp + 2 * positions * d
        queries = (task.n_layers - 1) * positions + rows
        keys = task.n_layers * positions * 2 * d * d
        return 6.0 * task.batch_size * (queries * per_query + keys + rows * d * task.machine.values)
    n = task.group.order
    if name == "mlp":
        return 6.0 * n * task.d_hidden * (task.n_train + 2 * task.d_embed)
    width = task.n_heads * task.d_head
    return 6.0 * task.n_train * (width * task.d_mlp + (task.d_mlp + width) * n)


def field_for(name: str, origin: Origin, sizes: list[int]) -> Iterator[Contender]:
    for seeds in sizes:
        try:
            yield contenders.ours(WORKLOADS[name], seeds)
        except InputError as error:
            print(f"Left out {seeds} seeds: {error}")
    if name == "mlp" and on_cpu():
        on_xla = Workload("paper", {"kernel": "xla"})
        yield contenders.ours(on_xla, min(max(sizes), 50), OURS_ON_XLA)
    if name != "subleq":
        yield contenders.plain_vmap(origin, min(max(sizes), 50) if name == "mlp" else 1)
    if importlib.util.find_spec("torch"):
        from bench.pytorch_peers import peers

        yield from peers(name, origin)


def check_same_step(field: list[Contender], origin: Origin) -> None:
    """Each contender's first seed must move as ours does."""
    moves = []
    for contender in field:
        if contender.seeds <= 50 or contender is field[0]:  # larger stacks run the same program
            contender.advance(_CHECK_STEPS)
            moves.append(flat(contender.first_params()) - flat(origin.state.params))
            # Not tighter, because Adam magnifies the rounding noise of gradients near zero.
            error = np.linalg.norm(moves[-1] - moves[0]) / np.linalg.norm(moves[0])
            if not error < 0.02:
                raise SystemExit(f"{contender.name} takes another step: it is {error:.1%} off.")


def interleave(runners: list[Callable[[int], Any]], least: list[int], rounds: int) -> list[list]:
    """Seconds per step of each runner, sampled in turn so that drift meets them all alike."""

    def seconds(runner: Callable[[int], Any], steps: int) -> float:
        started = time.perf_counter()
        runner(steps)
        return (time.perf_counter() - started) / steps

    guesses = [seconds(runner, 1) for runner in runners]
    samples = [
        [guess] if guess > _SECONDS_PER_CONTENDER and fewest == 1 else []
        for guess, fewest in zip(guesses, least, strict=True)
    ]
    for _ in range(rounds):
        for runner, guess, fewest, own in zip(runners, guesses, least, samples, strict=True):
            steps = fewest * math.ceil(_SAMPLE_SECONDS / fewest / min([guess, *own]))
            if steps * sum(own) < _SECONDS_PER_CONTENDER:
                own.append(seconds(runner, steps))
    return samples


def measure(name: str, options: _Options) -> list[dict[str, Any]]:
    origin = contenders.origin_of(WORKLOADS[name])
    field = list(field_for(name, origin, options.seeds))
    check_same_step(field, origin)
    products = list(peak.candidates())
    for each in products:
        each.multiply(1)
    least = [max(x.burst, _LEAST_STEPS.get(name, 1)) if OURS in x.name else 1 for x in field]
    runners = [x.advance for x in field] + [x.multiply for x in products]
    samples = interleave(runners, least + [1] * len(products), options.rounds)
    timed = zip(products, samples[len(field) :], strict=True)
    best, library = max((x.operations / np.median(seconds), x.library) for x, seconds in timed)

    rates = [x.seeds / np.array(seconds) for x, seconds in zip(field, samples, strict=False)]
    ours = {
        x.seeds: np.median(rate) for x, rate in zip(field, rates, strict=True) if x.name == OURS
    }
    headline = ours.get(50, ours[max(ours)])
    return [
        {
            "workload": name,
            "contender": x.name,
            "seeds": x.seeds,
            "seed_steps_per_s": np.median(rate),
            "slowest": rate.min(),
            "fastest": rate.max(),
            "ours_is": None if x.name == OURS else headline / np.median(rate),
            "of_peak": np.median(rate) * step_flops(name, origin.task) / best
            if OURS in x.name
            else None,
            "peak_gflops": best / 1e9,
            "peak_by": library,
            "compile_s": x.compile_seconds,
            "memory_mb": x.memory_bytes and x.memory_bytes / 1e6,
        }
        for x, rate in zip(field, rates, strict=True)
    ]


def plot(table: pd.DataFrame, path: Path) -> None:
    by_workload = table.groupby("workload", sort=False)
    figure = Figure(figsize=(8, 1 + 0.35 * len(table)), layout="constrained")
    panels = figure.subplots(len(by_workload), squeeze=False, height_ratios=by_workload.size())
    for axes, (name, rows) in zip(panels[:, 0], by_workload, strict=True):
        rate, labels = rows.seed_steps_per_s, rows.contender + " x " + rows.seeds.astype(str)
        colours = np.where(rows.contender == OURS, "#0072B2", "#BBBBBB")
        axes.barh(labels, rate, xerr=[rate - rows.slowest, rows.fastest - rate], color=colours)
        axes.set_title(name)
        axes.invert_yaxis()
    figure.supxlabel("seed-steps per second (median and range)")
    figure.savefig(path, dpi=130)


def describe_hardware() -> str:
    kind, info = jax.devices()[0].device_kind, Path("/proc/cpuinfo")
    if on_cpu():
        lines = info.read_text().splitlines() if info.exists() else []
        names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
        kind = names[0] if names else platform.machine()
    return f"{jax.local_device_count()} x {kind}, jax {jax.__version__}"


def _main(_: list[str], options: _Options) -> None:
    started = time.monotonic()
    claim_cores("auto")
    print(hardware := describe_hardware(), flush=True)
    table = pd.DataFrame([row for name in options.workloads for row in measure(name, options)])
    styles = {"ours_is": "{:.2f}x".format, "of_peak": "{:.0%}".format}
    shown = table.astype({"ours_is": float, "memory_mb": float})
    print(shown.to_string(index=False, na_rep="", float_format="{:.1f}".format, formatters=styles))
    out = Path(options.out)
    out.mkdir(parents=True, exist_ok=True)
    record = {"hardware": hardware, "results": json.loads(table.to_json(orient="records"))}
    (out / "training.json").write_text(json.dumps(record, indent=1))
    plot(table, out / "training.png")
    print(
        f"Wrote training.json and training.png to {out}, after {time.monotonic() - started:.0f} s."
    )


if __name__ == "__main__":
    run_command(_main, _Options, __doc__)
