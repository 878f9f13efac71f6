"""Two measures of the logits alone: how equivariant they are, and clock against pizza."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from repuniv_jax.groups._analysis.applicability import has_distance_irrelevance
from repuniv_jax.groups._analysis.pairs import Row, sum_over_rows
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError, Params, full_precision, ratio


class Profile(NamedTuple):
    """Of the centred logits."""

    by_element: Float[Array, "n"]  # their mean, by `a^-1 c b^-1`
    mean_square: Float[Array, ""]

    @property
    def share(self) -> Float[Array, ""]:
        return ratio((self.by_element**2).mean(-1), self.mean_square)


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
    must be cyclic, of odd order.
    """
    group = task.group
    if not has_distance_irrelevance(task):
        raise InputError(f"distance_irrelevance needs a cyclic group of odd order, unlike {group}.")
    b_at_distance = jnp.asarray(group.table[:, group.inverse])  # a - d, by a and d

    def read(row: Row) -> Float[Array, "a distance"]:
        correct = jnp.diagonal(row.logits)[jnp.asarray(group.table)[row.a, b_at_distance[row.a]]]
        return jnp.outer(jax.nn.one_hot(row.a, group.order), correct)

    correct = sum_over_rows(task, params, read)
    return correct.std(axis=0).mean() / correct.std()
