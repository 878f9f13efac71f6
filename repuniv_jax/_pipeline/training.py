"""The host's side of training: advance, record, save, and stop when asked."""

import contextlib
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.command import stop_signals
from repuniv_jax._core.errors import InputError, Stopped
from repuniv_jax._core.numerics import take, unstack
from repuniv_jax._core.optional_parts import part_of
from repuniv_jax._core.task import Data, Params
from repuniv_jax._core.trees import as_dicts
from repuniv_jax._core.weight_files import stack_trees, write_tree
from repuniv_jax._device.compiling import caching_compilations, has_cache
from repuniv_jax._engine import hosts
from repuniv_jax._engine.kernels import kernel_names
from repuniv_jax._engine.optimizers import only_what_judges
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.stacks import Stack, make_stacks
from repuniv_jax._engine.step import State
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline.analysis import histories_of, holds_analysis, write_tables
from repuniv_jax._pipeline.display import (
    Display,
    describe_trainer,
)
from repuniv_jax._pipeline.fingerprints import forget_traces
from repuniv_jax._pipeline.reconcile import refuse_outdated
from repuniv_jax._pipeline.restore import checkpoint_of, data_to_save, describe_folder
from repuniv_jax._pipeline.trial import try_own_code, try_training
from repuniv_jax._store import checkpoints
from repuniv_jax._store.folder import Folder

_SECONDS_PER_CALL = 2.0  # short enough for Ctrl-C to feel prompt


def train(stacks: Sequence[Stack], config: SweepConfig, folder: Folder, display: Display) -> bool:
    """Train the stacks to their ends, and return whether there was anything to train.

    Where the calls of the compiled program end depends on the clock, and changes no result.

    Raises:
        Stopped: On a signal, once all is saved.
    """
    active = [stack for stack in stacks if not stack.is_finished]
    if not active:
        return False
    refuse_outdated(config)
    try_own_code(active, config.invocation.analysis)
    display.say("Compiling.")
    if config.invocation.compilation_cache and not has_cache():
        display.say(
            "Note: Your cache folder cannot be written, so every sweep compiles anew. Set "
            "XDG_CACHE_HOME to a folder of your own."
        )
    trainer = Trainer(active, config.invocation)
    display.say(describe_trainer(trainer))
    seconds_before = _begin(trainer, stacks, config, folder)
    trainer.start()
    # A whole analysis stays, while what its folder has lost is trained again.
    keeps_tables = holds_analysis(folder, config.records)

    began = saved_at = time.monotonic()
    steps_per_call, is_finished = trainer.burst, False
    with display.progress(active) as show, _deferred_signals() as received:
        while not is_finished:
            called_at = time.monotonic()
            taken = _advance(trainer, active, steps_per_call, folder)
            with contextlib.suppress(OSError):  # a terminal that has hung up must not cost the work
                show()
            # Every process must take the same decisions.
            own = [time.monotonic() - called_at, time.monotonic() - saved_at, max(received)]
            seconds, unsaved, stop = hosts.from_every_process(np.array(own, "f4")).max(axis=0)
            is_finished = all(stack.is_finished for stack in active)
            if is_finished or stop or unsaved >= config.invocation.checkpoint_every:
                trained_for = seconds_before + time.monotonic() - began
                _save(trainer, stacks, folder, trained_for, keeps_tables)
                saved_at = time.monotonic()
            if stop:
                hosts.leave(config.invocation)
                raise Stopped(int(stop), f"Saved in {folder.path}. Run the same command to resume.")
            if taken == steps_per_call or seconds > _SECONDS_PER_CALL:
                affordable = min(taken * _SECONDS_PER_CALL / seconds, 4 * steps_per_call)
                steps_per_call = trainer.burst * max(1, int(affordable / trainer.burst))
    return True


def _begin(trainer: Trainer, stacks: Sequence[Stack], config: SweepConfig, folder: Folder) -> float:
    """Write the folder's first files, now that nothing is refused. Returns its training time."""
    if hosts.is_leader():
        describe_folder(config, folder)
        device, learners = hosts.describe_devices(trainer.program.mesh), trainer.program.learners
        folder.write_summary({"device": device, "kernel": kernel_names(learners)})
    measurements = sum(len(stack.measured_steps) for stack in stacks)
    on_each_host = hosts.from_every_process(np.int32(measurements))
    with hosts.refusing_together():
        if len(set(on_each_host)) > 1 or not folder.index.exists():
            raise InputError(
                f"Not every host sees {config.folder}. Put out on a shared file system."
            )
    return folder.summary_if_whole().get("training_seconds", 0) if measurements else 0


def _advance(trainer: Trainer, stacks: Sequence[Stack], most: int, folder: Folder) -> int:
    """Take up to `most` steps, stopping at each stack's next measurement. Returns how many."""
    ranges = []
    for stack in stacks:
        target = stack.next_measurement
        stop = stack.step if target is None else min(target, stack.step + most)
        ranges.append(step_range(stack.step, stop, measure=stop == target))
    measures = trainer.advance(ranges)
    for index, (stack, steps) in enumerate(zip(stacks, ranges, strict=True)):
        stack.step = int(steps.stop)
        if steps.measure:
            was_running = stack.running
            stack.record(stack.step, measures[index])
            is_planned = stack.step in stack.schedule.snapshots
            stack.snapshot_steps += [stack.step] * is_planned
            if (to_save := was_running & (is_planned | ~stack.running)).any():
                _snapshot(trainer, index, stack, to_save, folder)
    return max(int(steps.stop - steps.first) for steps in ranges)


def _snapshot(
    trainer: Trainer, index: int, stack: Stack, chosen: np.ndarray, folder: Folder
) -> None:
    is_first = stack.step == 0

    def needed(state: State) -> State:
        data = state.data if is_first else ()
        return state._replace(optimizer=only_what_judges(state.optimizer), data=data)

    state = trainer.fetch(index, needed)
    for own in unstack(state) if is_first else ():
        part_of(stack.learner.task, "check_data")(stack.learner.whole_data(own, stack.fixed))
    if hosts.is_leader():
        for digest, array in stack.fixed.items() if is_first else ():
            write_tree(folder.fixed_file(digest), {"array": array})
        for row in np.flatnonzero(chosen):
            name, own = stack.runs[row].name, take(state, row)
            if is_first:
                write_tree(folder.data_file(name), data_to_save(stack, own))
            write_tree(folder.weights_file(name, stack.step), as_dicts(stack.learner.weights(own)))


def _save(
    trainer: Trainer, stacks: Sequence[Stack], folder: Folder, seconds: float, keeps_tables: bool
) -> None:
    on_devices = map(trainer.fetch, range(len(trainer.program.learners)))
    states = [stack.state or next(on_devices) for stack in stacks]
    if not hosts.is_leader():
        return
    checkpoints.save(folder.checkpoints, checkpoint_of(stacks, states))
    try:
        is_trained = all(stack.is_finished for stack in stacks)
        folder.write_summary({"training_seconds": round(seconds, 1), "trained": is_trained})
        if not keeps_tables:
            write_tables(folder, histories_of(stacks))
    except PermissionError:
        # Windows cannot replace a file that is open, as in Excel. The next save writes it anew.
        if all(stack.is_finished for stack in stacks):
            raise


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note the signals to stop instead of acting on them. A second Ctrl-C acts at once."""
    received = [0]

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    caught = stop_signals() if is_main else []
    previous = {number: signal.signal(number, note) for number in caught}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def train_in_memory(config: SweepConfig) -> tuple[Params, Data]:
    """Train without a folder, in a single jitted call."""
    hosts.join(config.invocation)
    if config.has_own_code:
        forget_traces()
    stacks = make_stacks(config)
    if any(stack.weight_shapes != stacks[0].weight_shapes for stack in stacks):
        raise InputError(
            "These runs' weights differ in shape, so they do not stack. Call train for one arm at "
            "a time, or use run_sweep."
        )
    with caching_compilations(config.invocation.compilation_cache):
        try_training(stacks)
        trainer = Trainer(stacks, config.invocation, in_one_call=True)
    if reason := trainer.why_no_kernel:
        warnings.warn(f"The faster native kernel is not used: {reason}.", stacklevel=5)
    by_name = {
        run.name: (state.params, stack.learner.whole_data(state, stack.fixed))
        for stack, states in zip(stacks, trainer.train(), strict=True)
        for run, state in zip(stack.runs, unstack(states), strict=True)
    }
    params, data = zip(*(by_name[run.name] for run in config.runs), strict=True)
    for own in data:
        part_of(stacks[0].learner.task, "check_data")(own)
    if isinstance(data[0], dict):  # only some arms may have a seen_mask
        shared = set.intersection(*map(set, data))
        data = tuple({name: own[name] for name in shared} for own in data)
    return jax.tree.map(_stacked, *params), jax.tree.map(_stacked, *data)


def _stacked(*by_run: np.ndarray) -> Any:
    """In a grid the data's shapes may differ. That gives an object array with one for each run."""
    if len({x.shape for x in by_run}) > 1:
        return np.fromiter(by_run, object)
    stacked = stack_trees(by_run)
    return jax.device_put(stacked) if stacked.flags.owndata else stacked  # else it is one, shared
