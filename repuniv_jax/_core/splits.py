"""Which examples a network has been trained on, for a task whose data has a `train_mask`.

A run that starts from trained weights has seen their examples too, and is tested on none of them.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool

Mask = Bool[np.ndarray, "..."]

TRAIN_MASK = "train_mask"
"""In a run's data: the examples that it trains on. In a file of weights: those that they saw."""
SEEN_MASK = "seen_mask"
"""In a run's data: the examples that its starting weights were trained on."""
TRAINED_ON = "trained_on"
"""Among the arrays taken from a snapshot: both of those together, if they are known."""


def train_mask_of(data: Any) -> Mask | None:
    if not isinstance(data, dict):
        return None
    mask = data.get(TRAIN_MASK)
    if getattr(mask, "dtype", None) != np.bool_:
        return None
    return mask


def with_seen_mask(data: Any, seen: Any) -> Any:
    if seen is None:
        return data
    return data | {SEEN_MASK: seen}


def trained_on(data: Any, *, has_stepped: bool = True) -> Mask:
    """By the run itself, or before it began."""
    return (data[TRAIN_MASK] & has_stepped) | data.get(SEEN_MASK, False)


def as_mask_like(own: Mask, seen: Mask | bool) -> Mask:
    """Weights that come from a problem of another shape may have seen anything."""
    if np.shape(seen) not in ((), own.shape):
        seen = True
    return np.full(own.shape, seen, bool)
