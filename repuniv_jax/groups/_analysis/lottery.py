"""Whether a neuron's initial weights foretell the irrep that it ends in."""

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int
from scipy.stats import rankdata

from repuniv_jax.groups._algebra import fourier
from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._analysis.circuit import DEAD
from repuniv_jax.groups._analysis.definitions import PREDICTORS
from repuniv_jax.groups._model.view import neuron_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Params, labelled, ratio

_LEAST_NEURONS = 3  # that end in an irrep, and that do not, for a run to count


def head_starts(task: GroupSettings, params: Params) -> Float[Array, "predictor irrep neurons"]:
    """How far each neuron leans towards each irrep, with u, v and w scaled to length 1.

    `size` is the product of their lengths within the irrep. `drive` is the irrep's part of
    `sum u(a) v(b) w(ab)`, which each neuron climbs according to He et al. (arXiv 2606.02993).
    """
    group, weights = task.group, neuron_weights(task, params)
    centred = weights - weights.mean(1, keepdims=True)
    u, v, w = ratio(centred, jnp.linalg.norm(centred, axis=1, keepdims=True))
    size = jnp.sqrt(jnp.stack([fourier.energy(group, x) for x in (u, v, w)]).prod(0))
    by_a = jax.lax.map(lambda products: jnp.sum(v * w[products], 0), jnp.asarray(group.table))
    basis = fourier.basis(group).T
    return jnp.stack([size, fourier.membership(group) @ ((basis @ u) * (basis @ by_a))])


def lottery(
    group: Group,
    leaning: Float[np.ndarray, "runs predictor irrep neurons"],
    final: Int[np.ndarray, "runs neurons"],
) -> xr.Dataset:
    """Within each run, the chance that a neuron which ends in an irrep leant further to it at first
    than one which does not. So what a whole run favours does not count, and chance is a half."""
    auc = np.full(leaning.shape[:3], np.nan)
    for run, irrep in np.ndindex(len(final), len(group.irreps)):
        is_alive = final[run] != DEAD
        is_in = final[run, is_alive] == irrep
        if min(is_in.sum(), (~is_in).sum()) >= _LEAST_NEURONS:
            ranks = rankdata(leaning[run, :, irrep][:, is_alive], axis=1)
            auc[run, :, irrep] = (ranks[:, is_in].mean(1) - (is_in.sum() + 1) / 2) / (~is_in).sum()
    axes = {"predictor": PREDICTORS, "irrep": group.irrep_names}
    return labelled({"neuron_auc[predictor,irrep]": auc}, ["run"], axes)
