"""The steps at which a run is measured, and at which its weights are kept."""

import functools
from typing import NamedTuple

import numpy as np

from repuniv_jax._core.training_settings import Training

_EARLY_PER_DECADE = 5
_FIRST_SNAPSHOT = 10


class Schedule(NamedTuple):
    measurements: list[int]
    snapshots: list[int]


@functools.lru_cache(maxsize=256)
def schedule_of(training: Training) -> Schedule:
    """Measure at 0, at log-spaced steps up to `measure_every`, at its multiples, and at the end."""
    steps, every = training.steps, training.measure_every
    early = np.rint(10 ** np.arange(0, np.log10(every), 1 / _EARLY_PER_DECADE)).astype(int)
    measured = np.unique([*early[early < steps], *range(0, steps, every), steps])
    snapshots = [0, steps]
    if steps > 0:
        wanted = np.geomspace(steps, min(_FIRST_SNAPSHOT, steps), training.snapshots - 1)
        snapshots += [measured[np.abs(measured - step).argmin()] for step in wanted]
    return Schedule(measured.tolist(), np.unique(snapshots).tolist())
