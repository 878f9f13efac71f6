"""The Python entry points. Each checks its input before it imports jax."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repuniv_jax._config.declared import Invocation
from repuniv_jax._config.registry import reading_options
from repuniv_jax._config.sweep_config import SweepConfig, configure
from repuniv_jax._core.command import collecting_garbage_seldom
from repuniv_jax._core.errors import InputError, explaining_memory_errors
from repuniv_jax._core.files import with_home
from repuniv_jax._core.settings import check_names, fields_of, parse_value
from repuniv_jax._core.task import Data, Measure, Params, Task
from repuniv_jax._pipeline.reconcile import work_for
from repuniv_jax._store.folder import Folder

if TYPE_CHECKING:
    from repuniv_jax._report.compared import Compared
    from repuniv_jax._results import Results

_ONLY_FOR_A_FOLDER = ("out", "dry_run", "checkpoint_every", "coordinator", "detect_cluster")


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

    Args:
        recipe: A recipe's name or a YAML file; by default the task's own.
        verbose: Whether to print progress and findings.
        **settings: Any of the settings that `python -m repuniv_jax.sweep --help` lists with their
            defaults, such as `seeds=50`.

    Raises:
        InputError: If a setting is bad, or `out` holds another sweep. Nothing is written then.

    Returns:
        The results. None from a dry run, and on all but the first of several processes.

    Example:
        >>> results = run_sweep(group="S3", seeds=2, steps=20, analysis=False, verbose=False)
        >>> results.runs.final_step.tolist()
        [20, 20]
    """
    with collecting_garbage_seldom():
        config = work_for(configure(recipe, settings, measures)).config
        from repuniv_jax._pipeline.sweep import carry_out

        return carry_out(config, verbose)


def train(recipe: str | Path | None = None, /, **settings: Any) -> Params:
    """Train every run to the end in a single jitted call, and return the stacked parameters.

    A pure function of its arguments, which are those of `run_sweep`: it prints nothing, and
    writes only to the compilation cache. Runs are stacked in the order of runs.csv, with the seed
    varying fastest.

    Example:
        >>> train(group="S3", seeds=2, steps=20)["W_U"].shape
        (2, 128, 6)
    """
    return _train(configure(recipe, settings))[0]


def initialize(recipe: str | Path | None = None, /, **settings: Any) -> tuple[Params, Data]:
    """The untrained weights and the data from which `train` starts, with a leading axis of runs.

    Where an entry of the data has another shape in each arm of a grid, it is a NumPy array of
    objects: one array for each run.

    Example:
        >>> params, data = initialize(group="S3", seeds=2)
        >>> data["train_mask"].shape
        (2, 6, 6)
    """
    return _train(configure(recipe, settings | {"steps": 0}))


@explaining_memory_errors()
def _train(config: SweepConfig) -> tuple[Params, Data]:
    for name in _ONLY_FOR_A_FOLDER:
        if getattr(config.invocation, name) != getattr(Invocation(), name):
            raise InputError(
                f"train and initialize work in one process's memory, so they cannot honour {name}. "
                "Leave it out, or call run_sweep."
            )
    if any(run.settings["stop_after"] is not None and run.settings["steps"] for run in config.runs):
        raise InputError("train measures nothing, so it cannot honour stop_after. Call run_sweep.")
    from repuniv_jax._pipeline.training import train_in_memory

    return train_in_memory(config)


def compare(
    networks: Sequence[Any] | Mapping[str, Any],
    x: Any,
    answers: Any = None,
    *,
    layers: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    untrained: Sequence[Any] | Mapping[str, Any] | None = None,
    out: str | Path | None = None,
) -> Compared:
    """Ask the five questions of networks that were trained anywhere, and print the answer.

    Args:
        networks: Two or more, in a list or in a dict by name. Each is a `torch.nn.Module`, or a
            pair `(forward, params)` in JAX, where `forward(params, x, hook)` hands its layers to
            the hook. They may differ in architecture and in library. None is changed.
        x: Held-out inputs: an array with a row for each, or a dict or list of such arrays. A
            module gets a dict as its keyword arguments.
        answers: The right answers, if they are known, with -100 where there is none. The word
            `float` says that the outputs are plain numbers, and not logits.
        layers: The names of the submodules or hooks to probe, or such a list for each network's
            name. By default they are a module's blocks, and all of a JAX network's hooks.
        untrained: Untrained networks in the same form, for a null. Each stands in for the network
            that has its name, or its place in the list.
        out: A folder for report.html and summary.json.

    Example:
        >>> import jax, numpy as np
        >>> def forward(params, x, hook):
        ...     return hook("neurons", jax.nn.relu(x @ params[0])) @ params[1]
        >>> W, U, x = (np.random.randn(*shape) for shape in [(4, 8), (8, 3), (100, 4)])
        >>> networks = [(forward, (W, U)), (forward, (W[:, ::-1], U[::-1]))]
        >>> found = compare(networks, x)  # doctest: +ELLIPSIS
        Comparing 2 networks on 100 inputs...
        >>> round(float(found.similarity("parts")[0, 1]), 2)
        1.0
    """
    folder = None
    if parse_value(fields_of(Invocation)["out"], out):
        folder = with_home(str(out))
    from repuniv_jax._pipeline.comparing import compare_networks

    return compare_networks(networks, x, answers, layers, untrained, folder)


def run_analysis(
    *paths: str | Path | tuple[Task, Params, Data],
    out: str | Path | None = None,
    analysis: bool | str | Sequence[str] = True,
    verbose: bool = True,
    **options: Any,
) -> Results:
    """Do what `python -m repuniv_jax.analyze` does, and return the results.

    `paths` are sweep folders, and networks that were trained elsewhere: files, or a task with
    its weights and data, as `groups.record` returns them. `options` say what a network's file does
    not, such as `group="C113"`. The command's `--help` lists them.

    `analysis` may list the analyses to run. Without `out`, one sweep folder gets those that it
    lacks.
    """
    check_names(options, reading_options())
    invocation = Invocation(out=out, analysis=analysis)  # type: ignore[arg-type]
    if not paths:
        raise InputError("Give at least one sweep folder, or a network's file or folder.")
    if not invocation.analysis:
        raise InputError("analysis=false leaves nothing to do. Leave it out, or list analyses.")
    files = [x if isinstance(x, tuple) else with_home(x) for x in paths]
    folders = [x for x in files if isinstance(x, Path) and Folder(x).is_ours]
    is_one_sweep = len(folders) == len(files) == 1
    if invocation.out is None and (options or not is_one_sweep):
        raise InputError("Say where the results go, with out=DIR.")
    from repuniv_jax._pipeline.imported import add_analyses, analyse_paths

    with explaining_memory_errors(), collecting_garbage_seldom():
        if invocation.out is None:
            return add_analyses(folders[0], verbose, invocation.analysis)
        folder = with_home(invocation.out)
        return analyse_paths(files, folder, verbose, invocation.analysis, options)
