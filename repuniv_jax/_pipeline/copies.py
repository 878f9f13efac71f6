"""Which runs are only copies of another. Seeds cannot tell, since a task may ignore its keys."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import jax
import numpy as np

from repuniv_jax._core.task import Params
from repuniv_jax._pipeline.saved_runs import SavedRun

_ROUNDING = 1e-5  # of how far a run's weights have moved


def originals(runs: Sequence[SavedRun]) -> dict[str, str]:
    """For each copy, the first run of its arm that began and ended with the same weights."""
    by_start = defaultdict(list)
    for run in runs:
        if int(run.history.step[-1]) in run.snapshots:  # else it is still being trained
            start = hashlib.sha256(_flat(run.weights(min(run.snapshots))).data).digest()
            by_start[run.record.arm, start].append(run)
    found: dict[str, str] = {}
    for relatives in by_start.values():
        if len(relatives) > 1:
            found |= _ending_alike(relatives)
    return found


def _ending_alike(runs: Sequence[SavedRun]) -> dict[str, str]:
    """Up to rounding, which may differ with a run's place on the devices or its data's order."""
    start = _flat(runs[0].weights(min(runs[0].snapshots)))
    ends: dict[str, np.ndarray] = {}
    found = {}
    for run in runs:
        end = _flat(run.weights())
        most = _ROUNDING * np.linalg.norm(end - start)
        for name, other in ends.items():
            if np.linalg.norm(end - other) <= most or np.array_equal(end, other, equal_nan=True):
                found[run.name] = name
                break
        else:
            ends[run.name] = end
    return found


def _flat(params: Params) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(params)], dtype=np.float32)
