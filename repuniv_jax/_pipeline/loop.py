"""The host's loop: advance in legs, record, save, and stop when asked."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from repuniv_jax._core.numerics import unstack
from repuniv_jax._engine import hosts
from repuniv_jax._engine.planner import make_leg
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline.cohorts import Cohort
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.trees import write_tree

_LEG_SECONDS = 2.0  # short enough for Ctrl-C to feel prompt


def train_cohorts(
    trainer: Trainer,
    cohorts: Sequence[Cohort],
    folder: Folder,
    checkpoint_every: float,
    save: Callable[[], None],
    show: Callable[[], None],
) -> int:
    """Train to the end and return 0, or save and return the number of the signal that came.

    Where legs end depends on the clock, and changes no result.
    """
    leg_steps, saved_at = trainer.burst, time.monotonic()
    with _deferred_signals() as received:
        while True:
            started = time.monotonic()
            taken = _advance(trainer, cohorts, leg_steps, folder)
            show()
            # Every process must take the same decisions.
            local = [time.monotonic() - started, time.monotonic() - saved_at, max(received)]
            seconds, unsaved, stop = hosts.from_every_process(np.array(local, np.float32)).max(
                axis=0
            )
            is_finished = all(cohort.next_measurement is None for cohort in cohorts)
            if is_finished or stop or unsaved >= checkpoint_every:
                save()
                saved_at = time.monotonic()
            if is_finished or stop:
                return int(stop)
            if taken == leg_steps or seconds > _LEG_SECONDS:
                affordable = min(taken * _LEG_SECONDS / seconds, 4 * leg_steps)
                leg_steps = trainer.burst * max(1, int(affordable / trainer.burst))


def _advance(trainer: Trainer, cohorts: Sequence[Cohort], leg_steps: int, folder: Folder) -> int:
    """Take up to `leg_steps`, stopping at each cohort's next measurement. Returns the most."""
    legs = []
    for cohort in cohorts:
        target = cohort.next_measurement
        stop = cohort.step if target is None else min(target, cohort.step + leg_steps)
        legs.append(make_leg(cohort.step, stop, measure=stop == target))
    results = trainer.advance(legs)
    for index, (cohort, leg) in enumerate(zip(cohorts, legs, strict=True)):
        cohort.step = int(leg.stop)
        if leg.measure:
            cohort.measured_steps.append(cohort.step)
            cohort.measured.append(results[index])
            if cohort.step in cohort.schedule.snapshots:
                _snapshot(trainer, index, cohort, folder)
    return max(int(leg.stop - leg.first) for leg in legs)


def _snapshot(trainer: Trainer, index: int, cohort: Cohort, folder: Folder) -> None:
    is_first = cohort.step == 0
    cohort.snapshot_steps.append(cohort.step)
    params, data = trainer.fetch(
        index, lambda state: (state.params, state.data if is_first else {})
    )
    if hosts.is_leader():
        for run, (weights, own_data) in zip(cohort.runs, unstack((params, data)), strict=True):
            if is_first:
                write_tree(folder.data_file(run.name), own_data)
            write_tree(folder.weights_file(run.name, cohort.step), weights)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM instead of acting on them. A second Ctrl-C acts at once."""
    received = [0]

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    caught = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, note) for number in caught}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
