"""From a folder to the stacks as they stand there, mending what the folder has lost."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from repuniv_jax._config.sweep_config import SweepConfig, from_source
from repuniv_jax._config.values import copies_of
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.files import saving
from repuniv_jax._core.numerics import take
from repuniv_jax._core.optional_parts import axes_of
from repuniv_jax._core.task import Measures
from repuniv_jax._core.trees import as_dicts
from repuniv_jax._core.weight_files import Tree, read_tree, write_tree
from repuniv_jax._device.mapping import compute
from repuniv_jax._engine import hosts
from repuniv_jax._engine.stacks import Stack, make_stacks
from repuniv_jax._engine.step import Learner, Start, State
from repuniv_jax._pipeline.analysis import holds_analysis
from repuniv_jax._pipeline.display import Display, introduce
from repuniv_jax._store import checkpoints, older
from repuniv_jax._store.checkpoints import Checkpoint
from repuniv_jax._store.datasets import read_dataset
from repuniv_jax._store.folder import KEPT, Folder, keep_copy

_MOST_FILES_NAMED = 3


def restore(config: SweepConfig, folder: Folder, display: Display) -> list[Stack]:
    """Every process reads the checkpoint. The first also mends the folder."""
    notices: list[str] = []
    checkpoint = checkpoints.restore(folder.checkpoints, notices.append)
    stacks = stacks_from(checkpoint, config)
    _refuse_leaks(folder, stacks)
    is_trained = False
    if hosts.is_leader() and folder.is_ours:
        notices += _set_aside_damaged(folder, Folder(config.folder))
        is_trained = not checkpoint.notes and _take_finished_curves(folder, stacks)
        if not holds_analysis(folder, config.records):
            _drop_unplanned_snapshots(folder, stacks)
        notices += _mend_networks(folder, [stack for stack in stacks if stack.measured])
        if all(stack.is_finished for stack in stacks):
            describe_folder(config, folder)
    if hosts.on_any_host(is_trained):
        for stack in stacks:  # the other processes must know that there is nothing to train
            stack.measured_steps = stack.schedule.measurements
    notices += _where_it_stands(config, folder, stacks)
    display.say("\n".join([introduce(config, stacks), *notices]))
    return stacks


def describe_folder(config: SweepConfig, folder: Folder) -> None:
    said = older.config_to_write(
        config.to_plain(), folder.saved_config(), config.unrecorded_defaults
    )
    about = {
        "recipe": config.recipe,
        "rates": config.rates,
        "differences_from_paper": from_source(config),
        "precision": ",".join(sorted({run.settings["precision"] for run in config.runs})),
    }
    copies = copies_of(x for run in config.runs for x in config.recorded_settings(run).values())
    folder.describe(said, config.records, copies, about)


def data_to_save(stack: Stack, state: State) -> Tree:
    """One run's data, with the digests of the fixed arrays in their places."""
    return as_dicts(stack.learner.whole_data(state, {x: np.array(x) for x in stack.fixed}))


def checkpoint_of(stacks: Sequence[Stack], states: Sequence[State | None]) -> Checkpoint:
    notes, arrays = [], dict[str, np.ndarray]()
    for index, (stack, state) in enumerate(zip(stacks, states, strict=True)):
        curves = stack.curves
        notes.append(
            {
                "runs": [run.name for run in stack.runs],
                "step": stack.step,
                "measured_steps": stack.measured_steps,
                "snapshot_steps": stack.snapshot_steps,
                "measures": list(curves),
            }
        )
        for kind, leaves in (("state", jax.tree.leaves(state)), ("curve", curves.values())):
            arrays |= {f"{index}_{kind}_{place}": leaf for place, leaf in enumerate(leaves)}
    return Checkpoint(notes, arrays)


def stacks_from(checkpoint: Checkpoint, config: SweepConfig) -> list[Stack]:
    """The checkpoint's stacks as they were, then new ones for the runs that it lacks."""
    waiting = {run.name: run for run in config.runs}
    stacks = []
    for index, notes in enumerate(checkpoint.notes):
        unknown = [name for name in notes["runs"] if name not in waiting]
        if unknown:
            raise InputError(
                f"The folder has a run {unknown[0]}, which this sweep names otherwise. Repeat the "
                "command that wrote it, or choose another out."
            )
        saved = {k: x for k, x in checkpoint.arrays.items() if k.startswith(f"{index}_state_")}
        leaves = [saved[f"{index}_state_{place}"] for place in range(len(saved))]
        curves = {
            x: checkpoint.arrays[f"{index}_curve_{k}"] for k, x in enumerate(notes["measures"])
        }
        row_of = {name: row for row, name in enumerate(notes["runs"])}
        # It falls into several, once some of its runs are to go further than others.
        for stack in make_stacks(config, [waiting.pop(name) for name in notes["runs"]]):
            rows = np.array([row_of[run.name] for run in stack.runs])
            stack.step = notes["step"]
            stack.snapshot_steps = list(notes.get("snapshot_steps", []))
            measured = notes["measured_steps"]
            if measured[-1] not in stack.schedule.measurements:
                measured = measured[
                    :-1
                ]  # where it once ended. A straight run is not measured there
            stack.set_curves(take(curves, rows), measured)
            stack.state = _state_of(stack, take(leaves, rows))
            stacks.append(stack)
    return stacks + make_stacks(config, waiting.values())


def _state_of(stack: Stack, leaves: list[np.ndarray]) -> State:
    """A state's start is made anew, since a part of a stack numbers its variants otherwise."""
    expected, structure = jax.tree.flatten(stack.shapes._replace(start=None))
    leaves = leaves[len(leaves) - len(expected) :]
    if [(x.shape[1:], x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in expected]:
        raise InputError(
            "The checkpoint's arrays do not fit this task and optimiser. Use the ones that wrote "
            "it, or choose another out."
        )
    return jax.tree.unflatten(structure, leaves)._replace(start=stack.starts._replace(weights=None))


def _refuse_leaks(folder: Folder, stacks: Sequence[Stack]) -> None:
    for stack in stacks:
        if stack.seen is None:
            continue
        for run, seen in zip(stack.runs, stack.seen, strict=True):
            path = folder.data_file(run.name)
            if _opens(read_tree, path) and older.was_tested_on(seen, read_tree(path)):
                raise InputError(
                    f"{folder.path} has test figures for {run.name} on examples that its starting "
                    "weights may have been trained on. Choose another out, or give init the sweep "
                    "that they came from, so that its split is known."
                )


def _take_finished_curves(folder: Folder, stacks: Sequence[Stack]) -> bool:
    """Without a checkpoint, runs are trained if their curves and last weights are all there."""
    with contextlib.suppress(InputError, KeyError):
        metrics = read_dataset(folder.metrics)
        curves = [_finished_curves(folder, metrics, stack) for stack in stacks]
        for stack, own in zip(stacks, curves, strict=True):
            stack.step = stack.steps
            stack.set_curves(own, stack.schedule.measurements)
        return True
    return False


def _finished_curves(folder: Folder, metrics: xr.Dataset, stack: Stack) -> Measures:
    """It raises an error unless each run has its last weights, and all its measurements."""
    names, planned = [run.name for run in stack.runs], stack.schedule.measurements
    labels = {axis: x for axis, x in axes_of(stack.learner.task).items() if axis in metrics.dims}
    own = metrics.sel(run=names).sel(labels).reindex(step=planned)
    curves = {
        f"{k}[{','.join(map(str, x.dims[2:]))}]".removesuffix("[]"): x.values
        for k, x in own.items()
    }
    finished = dataclasses.replace(stack, step=stack.steps)
    finished.set_curves(curves, planned)
    metrics.sel(step=[step for step in planned if step <= max(finished.reached)])
    for name, last in zip(names, finished.reached, strict=True):
        read_tree(folder.weights_file(name, last))
    return curves


def _set_aside_damaged(folder: Folder, home: Folder) -> list[str]:
    """Put away the results that are not as they were written, and return a notice."""
    damaged = set(folder.edited_files())
    checks: dict[Path, Callable[[Path], bool]] = {
        folder.metrics: lambda path: _opens(read_dataset, path),
        folder.analysis: lambda path: _opens(read_dataset, path),
        folder.runs: lambda path: path.read_bytes().endswith(b"\n"),
        folder.report: lambda path: path.read_bytes().rstrip().endswith(b"</html>"),
    }
    damaged |= {x for x, is_whole in checks.items() if x.is_file() and not is_whole(x)}
    for path in damaged:
        keep_copy(path)
        if path != folder.config:  # which is written anew once nothing is refused
            with saving(path):
                path.unlink()
    notice = f"Changed or damaged, so kept under a name that ends in {KEPT}, and written anew"
    return _notice(notice, sorted({*damaged, *home.edited_files()}), home)


def _drop_unplanned_snapshots(folder: Folder, stacks: Sequence[Stack]) -> None:
    """Remove what was saved past the checkpoint, on the way to another number of steps."""
    for stack in stacks:
        for run in stack.runs:
            for step in folder.snapshot_steps(run.name):
                if step > stack.step and step not in stack.schedule.snapshots:
                    folder.weights_file(run.name, step).unlink()


def _mend_networks(folder: Folder, stacks: Sequence[Stack]) -> list[str]:
    """Make the networks' files agree with the stacks. Returns notices."""
    rebuilt, lost = list[Path](), list[Path]()
    for stack in stacks:
        for row in range(len(stack.runs)):
            for path, contents in _files_of(folder, stack, row).items():
                if _opens(read_tree, path):
                    continue
                if path.exists():
                    keep_copy(path)
                    path.unlink()
                if contents:
                    write_tree(path, contents())
                    rebuilt.append(path)
                else:
                    lost.append(path)
    return [
        *_notice("Missing or damaged, and rebuilt", rebuilt, folder),
        *_notice("Missing or damaged, so a new analysis goes without these steps", lost, folder),
    ]


def _files_of(folder: Folder, stack: Stack, row: int) -> dict[Path, Callable[[], Tree] | None]:
    """The files that one run should have, each with a way to its contents if there is one."""
    name = stack.runs[row].name

    def initial() -> Any:
        return compute(_initial, stack.learner, take(stack.starts, row))

    def latest() -> Any:
        if stack.state:
            return take(stack.state, row)
        return initial()

    reached = stack.reached[row]
    end = stack.steps if stack.running[row] else reached
    steps = {*stack.snapshot_steps, end, *folder.snapshot_steps(name)}
    files: dict[Path, Callable[[], Tree] | None] = {
        folder.weights_file(name, step): None for step in sorted(steps) if step <= reached
    }
    last = folder.weights_file(name, reached)
    if stack.state and last in files:
        files[last] = lambda: as_dicts(stack.learner.weights(latest()))
    files[folder.weights_file(name, 0)] = lambda: as_dicts(stack.learner.weights(initial()))
    files[folder.data_file(name)] = lambda: data_to_save(stack, latest())
    if row == 0:  # which stands for all that share them
        for digest, array in stack.fixed.items():
            files[folder.fixed_file(digest)] = functools.partial(dict, array=array)
    return files


def _initial(learner: Learner, start: Start) -> State:
    return learner.unpacked(learner.init(start))


def _opens(read: Callable[[Path], object], path: Path) -> bool:
    try:
        read(path)
    except InputError:
        return False
    return True


def _notice(what: str, paths: Sequence[Path], folder: Folder) -> list[str]:
    if not paths:
        return []
    names = ", ".join(str(path.relative_to(folder.path)) for path in paths[:_MOST_FILES_NAMED])
    if len(paths) > _MOST_FILES_NAMED:
        names += f" and {len(paths) - _MOST_FILES_NAMED} more"
    return [f"{what}: {names}."]


def _where_it_stands(config: SweepConfig, folder: Folder, stacks: Sequence[Stack]) -> list[str]:
    notices = []
    is_replacing = folder.path != config.folder
    if any(stack.state for stack in stacks):
        notices.append(f"Resuming from step {max(stack.step for stack in stacks)}.")
    elif all(stack.is_finished for stack in stacks):
        notices.append(
            "No checkpoint is whole, but the runs are trained. Only extending needs one."
        )
    elif any(folder.checkpoints.glob("*")) or folder.runs.exists() or is_replacing:
        notices.append("No checkpoint is whole, so training starts again from step 0.")
    if config.outdated:
        notices.append(f"An earlier release trained these runs, and {config.outdated} has changed.")
    if is_replacing:
        notices.append(f"The finished result stays until the new one in {folder.path} is whole.")
    elif folder.in_progress.is_ours:
        notices.append(f"An unfinished extension waits in {folder.in_progress.path}.")
    return notices
