"""Where a network keeps each irrep: in its logits, its weights and its neurons.

And whether a neuron's initial weights foretell the irrep that it ends in.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
import xarray as xr
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax.groups._algebra import fourier
from repuniv_jax.groups._algebra.gcr import irrep_matrices
from repuniv_jax.groups._algebra.group import Group
from repuniv_jax.groups._analysis.applicability import require_neurons, require_weights
from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD, PREDICTORS
from repuniv_jax.groups._analysis.pairs import NeuronMeans, evaluate, neuron_means, sum_over_rows
from repuniv_jax.groups._model.view import neuron_weights, view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import Params, full_precision, labelled, one_matrix_at_a_time, ratio

DEAD = -1
_DEAD_VARIANCE = 1e-8  # of the liveliest neuron's
_LEAST_NEURONS = 3  # that end in an irrep, and that do not, for a run to count


class Clusters(NamedTuple):
    """Neurons grouped by the irrep that explains most of their variance.

    Attributes:
        irrep: each neuron's irrep, as an index into `group.irreps`; -1 for a dead neuron.
        variance_share: the share of a cluster's variance in its own irrep.
        readout_share: the same for the cluster's rows of the neuron-to-logit map.
        size: How many neurons each irrep has.
        dead: How many neurons do not vary.
    """

    irrep: Int[Array, "neurons"]
    size: Int[Array, "irrep"]
    dead: Int[Array, ""]
    variance_share: Float[Array, "irrep"]
    readout_share: Float[Array, "irrep"]


class Recovery(NamedTuple):
    """`rho(ab)` as read from an irrep's cluster of neurons.

    Attributes:
        matrices: for each product, the neurons' `rho(ab)` part mapped back through the
            transpose of its coefficients. This is exact if the neurons weigh all entries alike.
        mse: their mean squared error over all pairs, with both arrays scaled to norm 1, as in
            the paper.
        relative_error: a stricter test: the share of `rho(ab)` that the best linear read-out
            of the raw activations misses.
    """

    matrices: Float[Array, "n d d"]
    mse: Float[Array, ""]
    relative_error: Float[Array, ""]


def logit_similarity(task: GroupSettings, params: Params) -> Float[Array, "irrep"]:
    """The cosine between the centred logits and `chi(a b c^-1)`, for each of `group.irreps`."""
    any_split = {"train_mask": jnp.eye(task.group.order, dtype=bool)}
    return evaluate(task, params, any_split)["similarity[irrep]"]


def key_irreps(task: GroupSettings, params: Params) -> Bool[Array, "irrep"]:
    """Which irreps have a logit similarity above 0.005. Centring rules out the trivial one."""
    return logit_similarity(task, params) > KEY_THRESHOLD


@full_precision
def irrep_shares(task: GroupSettings, params: Params) -> dict[str, Float[Array, "irrep"]]:
    """Each irrep's share of `embed_a`, `embed_b` and `unembed`, and of the neurons' variance
    in its directions `hidden_a`, `hidden_b` and `hidden_ab`.
    """
    return shares_given(task, params, neuron_means(task, params))


@full_precision
def neuron_clusters(task: GroupSettings, params: Params) -> Clusters:
    """Group the neurons by the irrep that explains most of their variance."""
    require_neurons(task, "neuron_clusters")
    return clusters_given(task, params, neuron_means(task, params))


@full_precision
def recover_matrices(task: GroupSettings, params: Params, irrep: str) -> Recovery:
    """Read `rho(ab)` from an irrep's cluster of neurons."""
    require_neurons(task, "recover_matrices")
    rho = jnp.asarray(irrep_matrices(task.group, irrep), jnp.float32)
    means = neuron_means(task, params)
    members = clusters_given(task, params, means).irrep == task.group.irrep_names.index(irrep)
    exact = rho.reshape(len(rho), -1)
    coefficients = exact.T @ (means.by_ab * members[None])
    recovered = exact @ coefficients @ coefficients.T
    recovered *= ratio(jnp.linalg.norm(exact), jnp.linalg.norm(recovered))
    mse = jnp.mean((recovered - exact) ** 2) / (len(rho) * jnp.sum(exact**2))
    missed = _missed(means, _covariance(task, params, means), members, exact)
    return Recovery(recovered.reshape(rho.shape), mse, missed)


@full_precision
def readout_in_irrep_basis(
    task: GroupSettings, params: Params, irrep: str
) -> Float[Array, "d*d d*d"]:
    """The neuron-to-logit map, from the entries of `rho(ab)` to those of `rho(c)`.

    For an irrep of real type, GCR predicts a multiple of the identity: the character's weight.
    """
    require_weights(task, "readout_in_irrep_basis")
    rho = jnp.asarray(irrep_matrices(task.group, irrep), jnp.float32).reshape(task.group.order, -1)
    coordinates, readout = jnp.linalg.pinv(rho, rtol=1e-4), view_of(task, params).readout
    return coordinates @ neuron_means(task, params).by_ab @ readout.T @ coordinates.T


def shares_given(task: GroupSettings, params: Params, means: NeuronMeans) -> dict[str, Array]:
    group, view = task.group, view_of(task, params)
    weights = {
        "embed_a": view.embeddings[0],
        "embed_b": view.embeddings[1],
        "unembed": view.readout,
    }
    hidden = {"hidden_a": means.by_a, "hidden_b": means.by_b, "hidden_ab": means.by_ab}
    totals = {name: jnp.sum(w**2) for name, w in weights.items()}
    totals |= dict.fromkeys(hidden, group.order * means.variance.sum())
    parts = (weights | hidden).items()
    return {name: ratio(fourier.energy(group, x).sum(1), totals[name]) for name, x in parts}


def clusters_given(task: GroupSettings, params: Params, means: NeuronMeans) -> Clusters:
    group = task.group
    explained = jnp.stack([fourier.energy(group, x) for x in means[:3]]).sum(0) / group.order
    is_dead = means.variance <= _DEAD_VARIANCE * means.variance.max()
    # In (u + v)^2 only 2uv stays in the irrep of u and v. Their squares lie in other irreps.
    telling = fourier.energy(group, means.by_ab) if task.activation == "square" else explained
    irrep = jnp.where(is_dead, DEAD, telling.argmax(0))
    members = jax.nn.one_hot(irrep, len(group.irreps), axis=0)
    readout = fourier.energy(group, view_of(task, params).readout)
    return Clusters(
        irrep=irrep,
        size=members.sum(1).astype(int),
        dead=is_dead.sum(),
        variance_share=ratio((members * explained).sum(1), members @ means.variance),
        readout_share=ratio((members * readout).sum(1), members @ readout.sum(0)),
    )


def recovery_errors(
    task: GroupSettings, params: Params, means: NeuronMeans, irreps: fourier.IrrepMask
) -> Float[Array, "irrep"]:
    """`Recovery.relative_error` of the chosen irreps, and NaN for the rest."""
    covariance = _covariance(task, params, means)
    cluster = clusters_given(task, params, means).irrep

    def error(index: Int[Array, ""]) -> Float[Array, ""]:
        # The error is the same in any orthonormal basis of the matrix entries.
        exact = fourier.basis(task.group) * fourier.membership(task.group)[index][None]
        return _missed(means, covariance, cluster == index, exact)

    def error_if_chosen(index: Int[Array, ""]) -> Float[Array, ""]:
        return jax.lax.cond(irreps[index], error, lambda _: jnp.float32(jnp.nan), index)

    return jax.lax.map(error_if_chosen, jnp.arange(len(irreps)))


def _covariance(
    task: GroupSettings, params: Params, means: NeuronMeans
) -> Float[Array, "neurons neurons"]:
    def gram(neurons: Array) -> Array:
        centred = neurons - means.mean[None]
        return centred.T @ centred

    return sum_over_rows(task, params, lambda row: gram(row.neurons)) / task.group.order**2


def _missed(
    means: NeuronMeans, covariance: Array, members: Bool[Array, "neurons"], exact: Array
) -> Float[Array, ""]:
    """The relative error of least squares from the member neurons to a function of `ab`."""
    scale = members * ratio(jnp.ones_like(means.variance), jnp.sqrt(means.variance))
    by_ab, correlation = means.by_ab * scale[None], covariance * jnp.outer(scale, scale)
    cross = by_ab.T @ exact / len(exact)
    decoder = _pseudo_inverse(correlation) @ cross
    explained = jnp.sum(cross * decoder) / jnp.mean(jnp.sum(exact**2, axis=1))
    return jnp.maximum(0, 1 - explained)


@one_matrix_at_a_time
def _pseudo_inverse(symmetric: Float[Array, "k k"]) -> Float[Array, "k k"]:
    return jnp.linalg.pinv(symmetric, rtol=1e-6, hermitian=True)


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
        inside, outside = is_in.sum(), (~is_in).sum()
        if min(inside, outside) >= _LEAST_NEURONS:
            ranks = scipy.stats.rankdata(leaning[run, :, irrep][:, is_alive], axis=1)
            auc[run, :, irrep] = (ranks[:, is_in].mean(1) - (inside + 1) / 2) / outside
    axes = {"predictor": PREDICTORS, "irrep": group.irrep_names}
    return labelled({"neuron_auc[predictor,irrep]": auc}, ["run"], axes)
