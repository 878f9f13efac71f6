"""One streamed pass over all n^2 pairs, and what it yields. No n^3 array is ever built.

That is the neurons' means, the measures of training, and two measures of the logits' symmetry.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from repuniv_jax.groups._algebra import fourier
from repuniv_jax.groups._analysis.applicability import has_distance_irrelevance
from repuniv_jax.groups._model.loss import pair_losses
from repuniv_jax.groups._model.view import as_seen, view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import (
    Data,
    InputError,
    Measures,
    Params,
    full_precision,
    ratio,
    sum_over_blocks,
)

PerElement = Float[Array, "n neurons"]
Pairs = tuple[Int[np.ndarray, "pairs"], Int[np.ndarray, "pairs"]]

_MOST_SAMPLED = 4096
_MOST_SHOWN = 24
_HARDLY_VARIES = 0.02  # of the spread of the logits on one pair


class Row(NamedTuple):
    """The network on the n pairs that share `a`, in the order of their product `ab`."""

    a: Int[Array, ""]
    b: Int[Array, "n"]
    neurons: Float[Array, "n neurons"]
    logits: Float[Array, "n n"]


class NeuronMeans(NamedTuple):
    """Each neuron, centred, averaged over the pairs that share `a`, `b` or `ab`."""

    by_a: PerElement
    by_b: PerElement
    by_ab: PerElement
    variance: Float[Array, "neurons"]
    mean: Float[Array, "neurons"]


class Profile(NamedTuple):
    """Of the centred logits."""

    by_element: Float[Array, "n"]  # their mean, by `a^-1 c b^-1`
    mean_square: Float[Array, ""]

    @property
    def share(self) -> Float[Array, ""]:
        return ratio((self.by_element**2).mean(-1), self.mean_square)


def sampled_pairs(task: GroupSettings) -> Pairs:
    """The elements a and b of a fixed sample, which is all pairs on a small group."""
    n = task.group.order
    pairs = np.random.default_rng(0).choice(n * n, min(n * n, _MOST_SAMPLED), replace=False)
    return np.divmod(pairs, n)


def shown_pairs(task: GroupSettings) -> Pairs:
    """Those whose logits are kept for a figure."""
    a, b = sampled_pairs(task)
    return a[:_MOST_SHOWN], b[:_MOST_SHOWN]


def sum_over_rows(task: GroupSettings, params: Params, read: Callable[[Row], PyTree]) -> PyTree:
    view, group = view_of(task, params), task.group

    def visit(block: tuple[Array, Array]) -> PyTree:
        a, b = block
        return read(Row(a, b, *view.run(jnp.full_like(b, a), b)))

    rows = jnp.arange(group.order), jnp.asarray(group.table[group.inverse])
    return sum_over_blocks(visit, rows)


def loss_by_product(
    task: GroupSettings, logits: Float[Array, "*batch n n"]
) -> Float[Array, "*batch n"]:
    """The loss of logits whose row g belongs to a pair with product g."""
    products = jnp.broadcast_to(jnp.arange(logits.shape[-1]), logits.shape[:-1])
    return pair_losses(task, logits, products)


def neuron_means(task: GroupSettings, params: Params) -> NeuronMeans:
    n, table = task.group.order, jnp.asarray(task.group.table)

    def read(row: Row) -> tuple[Array, ...]:
        by_a = jax.nn.one_hot(row.a, n)[:, None] * row.neurons.sum(0, keepdims=True)
        return by_a, row.neurons[table[row.a]], row.neurons, row.neurons.var(0)

    *sums, within_rows = sum_over_rows(task, params, read)
    mean = sums[0].mean(0) / n
    by_a, by_b, by_ab = (total / n - mean[None] for total in sums)
    return NeuronMeans(by_a, by_b, by_ab, within_rows / n + jnp.mean(by_a**2, axis=0), mean)


@full_precision
def evaluate(task: GroupSettings, params: Params, data: Data) -> Measures:
    """Loss and accuracy on both sets, and each irrep's logit similarity.

    Memorising the training pairs raises that too, so it is also taken on the test pairs alone.
    Those are the pairs that neither this run nor its starting weights were trained on.

    Without test pairs, or without a known split, loss and accuracy on all pairs are added.
    """
    n, train_mask = task.group.order, jnp.asarray(data["train_mask"])
    test_mask = ~(train_mask | data.get("seen_mask", False))
    masks = jnp.stack([train_mask, test_mask, jnp.ones_like(test_mask)])

    def read(row: Row) -> tuple[Array, ...]:
        sets = masks[:, row.a, as_seen(task, row.b)]
        best_wrong = jnp.where(jnp.eye(n, dtype=bool), -jnp.inf, row.logits).max(-1)
        scores = jnp.stack(
            [loss_by_product(task, row.logits), jnp.diagonal(row.logits) > best_wrong]
        )
        centred = row.logits - row.logits.mean(-1, keepdims=True)
        on_test = jnp.where(sets[1][:, None], centred, 0)
        squares = jnp.stack([jnp.sum(centred**2), jnp.sum(on_test**2)])
        return (sets[:, None] * scores[None]).sum(-1), centred, on_test, squares

    def similarity(by_product: Array, squared_norm: Array, pairs: Array | int) -> Array:
        of_character = pairs / n * fourier.ranks(task.group)
        return ratio(fourier.traces(task.group, by_product), jnp.sqrt(squared_norm * of_character))

    totals, on_all, on_test, squares = sum_over_rows(task, params, read)
    train, test, on_whole = totals / masks.sum((1, 2))[:, None]
    is_tested = test_mask.any() & task.has_test_pairs
    test = jnp.where(is_tested, test, jnp.nan)
    test_similarity = jnp.where(
        is_tested, similarity(on_test, squares[1], test_mask.sum()), jnp.nan
    )
    whole = {}
    if not task.has_test_pairs or "seen_mask" in data:
        all_loss, all_acc = jnp.where(is_tested, jnp.nan, on_whole)
        whole = {"all_loss": all_loss, "all_acc": all_acc}
    measures = {
        "train_loss": train[0],
        "test_loss": test[0],
        "train_acc": train[1],
        "test_acc": test[1],
        "similarity[irrep]": similarity(on_all, squares[0], n * n),
        "test_similarity[irrep]": test_similarity,
    }
    if task.label_noise:
        measures |= _against_labels(task, params, data)
    return whole | measures


def _against_labels(task: GroupSettings, params: Params, data: Data) -> Measures:
    """Under label noise: the fit to the labels that were trained on, and to the corrupted ones."""
    labels, train_mask = jnp.asarray(data["labels"]), jnp.asarray(data["train_mask"])
    is_corrupted = labels != task.answers

    def read(row: Row) -> Array:
        pair = row.a, as_seen(task, row.b)
        answers = row.logits.argmax(-1)
        trained, corrupted = train_mask[pair], is_corrupted[pair]
        as_taught = answers == labels[pair]
        losses = jnp.where(trained, pair_losses(task, row.logits, labels[pair]), 0)
        is_true = answers == jnp.arange(len(answers))
        return jnp.stack(
            [losses, trained & as_taught, corrupted & as_taught, corrupted & is_true]
        ).sum(1)

    loss, fitted, taught, true = sum_over_rows(task, params, read)
    return {
        "train_loss": loss / train_mask.sum(),
        "train_acc": fitted / train_mask.sum(),
        "corrupted_label_acc": taught / is_corrupted.sum(),
        "corrupted_true_acc": true / is_corrupted.sum(),
    }


@full_precision
def fve_equivariant(task: GroupSettings, params: Params) -> Float[Array, ""]:
    """The share of the centred logits that some function of `a^-1 c b^-1` explains.

    Characters are such functions, so it is never below `fve_logits` (Wu et al., arXiv 2410.07476).
    """
    return logit_profile(task, params).share


def logit_profile(task: GroupSettings, params: Params) -> Profile:
    n, table = task.group.order, jnp.asarray(task.group.table)

    def read(row: Row) -> tuple[Array, Array]:
        centred = row.logits - row.logits.mean(-1, keepdims=True)
        a_g_b = table[table[row.a][None], row.b[:, None]]
        return jnp.take_along_axis(centred, a_g_b, axis=1).sum(0), jnp.sum(centred**2)

    by_g, squared_norm = sum_over_rows(task, params, read)
    return Profile(by_g / n**2, squared_norm / float(n) ** 3)


@full_precision
def distance_irrelevance(task: GroupSettings, params: Params) -> Float[Array, ""]:
    """How little the correct logit depends on `a - b` (Zhong et al., arXiv 2306.17844).

    It is the correct logit's standard deviation over the pairs that share `a - b`, averaged, and
    divided by that over all pairs. Low means their pizza algorithm, and high their clock. The group
    must be cyclic, of odd order. It is 1 where that logit hardly varies, as in an exact clock.
    """
    group = task.group
    if not has_distance_irrelevance(task):
        raise InputError(f"distance_irrelevance needs a cyclic group of odd order, unlike {group}.")
    b_at_distance = jnp.asarray(group.table[:, group.inverse])  # a - d, by a and d

    def read(row: Row) -> tuple[Float[Array, "a distance"], Float[Array, ""]]:
        correct = jnp.diagonal(row.logits)[jnp.asarray(group.table)[row.a, b_at_distance[row.a]]]
        return jnp.outer(jax.nn.one_hot(row.a, group.order), correct), row.logits.std(axis=1).mean()

    correct, spread = sum_over_rows(task, params, read)
    is_constant = correct.std() < _HARDLY_VARIES * spread / group.order
    return jnp.where(is_constant, 1, correct.std(axis=0).mean() / correct.std())
