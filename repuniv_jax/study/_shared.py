"""What our own two studies share, with the framework and with each other. It is not public."""

# ruff: noqa: F401

import jax
import numpy as np

from repuniv_jax._core.numerics import along_line
from repuniv_jax._core.task import Params
from repuniv_jax._device.cores import in_threads
from repuniv_jax._similarity.networks import Intervention, respond, respond_to_each
from repuniv_jax.stats._similarity import linear_cka


def are_same_weights(first: Params, second: Params) -> bool:
    """Most runs' untrained weights are their start, which then need not be analysed twice."""
    ours, theirs = jax.tree.leaves(first), jax.tree.leaves(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
