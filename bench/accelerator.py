"""All that we want to know of a new GPU or TPU, in 8 minutes.

usage: python -m bench.accelerator [key=value ...]

Each stage is a process with its own time limit, and each result is written as soon as it is known.
Time that a stage leaves unused goes to those after it. It exits with 1 if a stage fails, or if a
check against the CPU does not finish. A timing that runs out of time is only reported.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.stage import RESULT
from repuniv_jax import InputError
from repuniv_jax._core.command import run_command
from repuniv_jax._core.files import write_atomically
from repuniv_jax._core.settings import (
    Settings,
    choice,
    flag,
    integer,
    setting,
    split_list,
    text,
)

# Each stage's share of the time, in the order of what we would least like to lose.
_CHECKS = {"check": 50, "kernel": 60, "soap": 40, "analysis": 70}
_SHARES = _CHECKS | {"untuned": 70, "pytorch": 20, "sweep": 70, "subleq": 50, "tuned": 50}


def _stages(value: str) -> list[str]:
    return [choice(*_SHARES)(name) for name in split_list(value)]


@dataclass(frozen=True)
class _Options(Settings):
    stages: Any = setting(",".join(_SHARES), _stages, f"some of {', '.join(_SHARES)}")
    seconds: int = setting(sum(_SHARES.values()), integer(1, 10**6), "the time for all of them")
    small: bool = setting(False, flag, "tiny models, to check the command itself on a CPU")
    out: str = setting("runs/bench", text, "folder for accelerator.json and each stage's log")


class _Record:
    """accelerator.json, which is whole and up to date at every moment."""

    def __init__(self, path: Path) -> None:
        self._path, self._results = path, list[dict[str, Any]]()

    def add(self, stage: str, **found: Any) -> None:
        self._results.append({"stage": stage, **found})
        write_atomically(self._path, json.dumps(self._results, indent=1) + "\n")
        shown = (f"{k}={x:.4g}" if isinstance(x, float) else f"{k}={x}" for k, x in found.items())
        print(f"{stage:<9}{'  '.join(shown)}", flush=True)


def _run_stage(name: str, limit: float, options: _Options, record: _Record) -> str:
    """Returns `ok`, `failed` or `out of time`."""
    log, started = Path(options.out) / f"{name}.log", time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, log.open("w", buffering=1) as lines:
        # An empty cache of its own, so that every time includes compiling.
        cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}
        words = [name, f"small={options.small}", f"scratch={scratch}", f"out={options.out}"]
        command = [sys.executable, "-u", "-m", "bench.stages", *words]
        pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, env=cold, **pipes) as process:
            timer = threading.Timer(limit, process.kill)
            timer.start()
            try:
                for line in process.stdout:
                    lines.write(f"{time.monotonic() - started:7.1f}  {line}")
                    if line.startswith(RESULT):
                        record.add(name, **json.loads(line.removeprefix(RESULT)))
                process.wait()
            finally:
                timer.cancel()
                process.kill()
    seconds = time.monotonic() - started
    status = "ok" if process.returncode == 0 else "out of time" if seconds >= limit else "failed"
    record.add(name, status=status, seconds=seconds, limit=limit, log=str(log))
    return status


def _main(positional: list[str], options: _Options) -> int:
    if positional:
        raise InputError(f"Write key=value, as in stages={positional[0]}.")
    Path(options.out).mkdir(parents=True, exist_ok=True)
    record = _Record(path := Path(options.out) / "accelerator.json")
    deadline, statuses = time.monotonic() + options.seconds, {}
    for place, name in enumerate(options.stages):
        reserved = sum(_SHARES[later] for later in options.stages[place + 1 :])
        scale = options.seconds / sum(_SHARES[each] for each in options.stages)
        limit = max(0.0, deadline - time.monotonic() - scale * reserved)
        statuses[name] = _run_stage(name, limit, options, record)
    print(f"Wrote {path}.")
    unchecked = [name for name in _CHECKS if statuses.get(name) == "out of time"]
    if unchecked:
        print(f"FAILED: no time to finish {', '.join(unchecked)}. Give more seconds=.")
    return int(bool(unchecked) or "failed" in statuses.values())


if __name__ == "__main__":
    run_command(_main, _Options, __doc__)
