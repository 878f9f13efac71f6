"""How a head's scores single out a position. It all works in NumPy or in JAX."""

import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.study import full_precision, ratio
from repuniv_jax.subleq._analysis.geometry import key_overlap, mean_off_diagonal

ScoreTable = Float[Array, "*heads target positions"]
"""A head's mean score at each position, by where its target is. NaN where it never is."""


def s_off(table: ScoreTable) -> Float[Array, "*heads"]:
    """The mean absolute cosine between the columns of a score table with centred rows.

    Unlike `k_off`, it depends on the attention alone. A perfect one-hot pointer gives 1/32. The
    table has scores by target and position, as in `Probe.scores`.
    """
    return mean_off_diagonal(key_overlap(_centred(table).mT))


@full_precision
def score_rank(table: ScoreTable) -> Float[Array, "*heads"]:
    """The participation ratio of the centred table's squared singular values."""
    centred = ratio(_centred(table), abs(_centred(table)).max((-2, -1), keepdims=True))
    return ratio((centred**2).sum((-2, -1)) ** 2, ((centred.mT @ centred) ** 2).sum((-2, -1)))


@full_precision
def score_by_offset(
    table: ScoreTable,
) -> tuple[Float[Array, "*heads offset"], Float[Array, "*heads"]]:
    """The mean score relative to the target's, at offsets -N..N, and a parabola's R^2 on it."""
    library, last = table.__array_namespace__(), table.shape[-1] - 1
    targets, offsets = np.arange(last + 1)[:, None], np.arange(-last, last + 1)
    positions = np.clip(targets + offsets, 0, last)
    relative = table[..., targets, positions] - table[..., targets, targets]
    is_seen = (positions == targets + offsets) & ~library.isnan(relative)
    counts = is_seen.sum(-2).astype(table.dtype)
    means = ratio(library.where(is_seen, relative, 0).sum(-2), counts)

    seen = library.sign(counts)
    y = (seen * (means - ratio(means.sum(-1), seen.sum(-1))[..., None]))[..., None]
    design = seen[..., None] * np.vander(offsets / last, 3).astype(table.dtype)
    fitted = design @ (library.linalg.pinv(design) @ y)
    fit = ratio((fitted**2).sum((-2, -1)), (y**2).sum((-2, -1)))
    return library.where(counts > 0, means, np.nan), library.where(seen.any(-1), fit, np.nan)


def _centred(table: ScoreTable) -> ScoreTable:
    """Targets that never occur count as 0. A table with no number at all stays NaN."""
    library, centred = table.__array_namespace__(), table - table.mean(-1, keepdims=True)
    is_lost = library.isnan(centred).all((-2, -1), keepdims=True)
    return library.where(is_lost, np.nan, library.nan_to_num(centred))
