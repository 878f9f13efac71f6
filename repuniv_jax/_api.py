"""The Python entry points. Each checks its input before it imports jax."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repuniv_jax._config.differences import check_folder
from repuniv_jax._config.sweep_config import SweepConfig, configure
from repuniv_jax._errors import InputError, explaining_memory_errors
from repuniv_jax._task import Data, Measure, Params

if TYPE_CHECKING:
    from repuniv_jax._results import Results


def run_sweep(
    recipe: str | Path | None = None,
    /,
    *,
    measures: Sequence[Measure] = (),
    verbose: bool = True,
    **settings: Any,
) -> Results | None:
    """Do what `python -m repuniv_jax.sweep` does, and return the results.

    Settings are the command's; a list makes a grid. Besides names, `task` takes any `Task`, and
    `optimizer` an optax transformation or a function of `learning_rate` and `weight_decay`.
    `measures` are recorded beside the task's own.

    Returns None from a dry run, and on all but the first of several processes.
    """
    return run_config(configure(recipe, settings, measures), verbose)


@explaining_memory_errors()
def run_config(config: SweepConfig, verbose: bool = True) -> Results | None:
    check_folder(config)
    from repuniv_jax._pipeline.sweep import carry_out

    return carry_out(config, verbose)


def train(recipe: str | Path | None = None, /, **settings: Any) -> Params:
    """Train every run to the end in a single jitted call, and return the stacked parameters.

    A pure function of its arguments, which are those of `run_sweep`: it prints nothing, and
    writes only to the compilation cache. Runs are stacked in the order of runs.csv, with the seed
    varying fastest.
    """
    return _train(configure(recipe, settings))[0]


def initialize(recipe: str | Path | None = None, /, **settings: Any) -> tuple[Params, Data]:
    """The stacked untrained parameters and the data from which `train` starts."""
    return _train(configure(recipe, settings | {"steps": 0}))


@explaining_memory_errors()
def _train(config: SweepConfig) -> tuple[Params, Data]:
    from repuniv_jax._pipeline.in_memory import train_in_memory

    return train_in_memory(config)


def run_analysis(*paths: str | Path, out: str | Path, verbose: bool = True) -> Results:
    """Do what `python -m repuniv_jax.analyze` does, and return the results."""
    if not paths:
        raise InputError("Give at least one sweep folder, .npz file or released run folder.")
    from repuniv_jax._pipeline.analysis import analyse_paths

    with explaining_memory_errors():
        return analyse_paths([Path(p).expanduser() for p in paths], Path(out).expanduser(), verbose)
