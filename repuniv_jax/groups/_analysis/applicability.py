"""Which measures a network can have, and why it lacks the others."""

from collections.abc import Iterator

from repuniv_jax.groups._algebra.subgroups import MAX_ORDER, MAX_SUBGROUPS, subgroups
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import InputError

NEEDS_PLAIN_NEURONS = "that needs a one-layer MLP without a norm"
_MOST_NEURONS_COMPARED = 2048
_TOO_LARGE = f"the group is past order {MAX_ORDER} or {MAX_SUBGROUPS:,} subgroups"


def has_plain_neurons(task: GroupSettings) -> bool:
    """Whether each neuron adds a function of a to one of b, and is read out directly."""
    return task.model == "mlp" and task.is_shallow


def is_narrow(task: GroupSettings) -> bool:
    """Whether work that grows with the square of the width, or faster, is affordable."""
    return task.n_neurons <= _MOST_NEURONS_COMPARED


def has_barriers(task: GroupSettings) -> bool:
    return has_plain_neurons(task) and not task.bias


def class_names(task: GroupSettings) -> list[str]:
    """Of the group's classes of subgroups. There are none if it is too large to search."""
    found = subgroups(task.group)
    if found is None:
        return []
    return list(found.class_names)


def why_no_circuits(task: GroupSettings) -> str | None:
    if not has_plain_neurons(task):
        return "they need a one-layer MLP without a norm"
    if not subgroups(task.group):
        return _TOO_LARGE
    if all(irrep.indicator != 1 for irrep in task.group.irreps[1:]):
        return "they need an irrep of real type"
    return None


def has_distance_irrelevance(task: GroupSettings) -> bool:
    group = task.group
    return group.order % 2 == 1 and group.element_orders.max() == group.order


def require_weights(task: GroupSettings, measure: str) -> None:
    if not task.has_known_weights:
        raise InputError(
            f"{measure} reads the weights of our own models, and this is none of them."
        )


def require_neurons(task: GroupSettings, measure: str) -> None:
    if not task.n_neurons:
        raise InputError(f"{measure} needs neurons. Save them beside the logits, as n x n x width.")


def left_out(task: GroupSettings, has_split: bool, is_tested: bool) -> Iterator[tuple[str, str]]:
    """Measures, each with the reason why these networks lack it."""
    if not has_split:
        yield "training and test measures", "the split is not known; train_mask=FILE gives it"
    elif not task.has_test_pairs:
        yield "test measures, grokking and phases", "every pair is trained on"
    elif not is_tested:
        yield "test measures, grokking and phases", "the starting weights may have seen every pair"
    if not task.n_neurons:
        yield "measures of neurons and weights", "only the logits are known"
    elif not task.has_known_weights:
        yield "measures of weights, and ablations of neurons", "only logits and neurons are known"
    elif (task.model, task.embedding) == ("transformer", "one_hot"):
        yield "the embeddings' shares", "one-hot embeddings are not learned"
    if task.loss_name == "mse":
        yield "which irreps are used", "its test is set for the cross-entropy loss"
    if task.n_neurons and not subgroups(task.group):
        yield "cosets", _TOO_LARGE
    if not is_narrow(task):
        too_wide = f"there are over {_MOST_NEURONS_COMPARED:,} neurons"
        yield "comparisons of neurons between runs, and recovery_error", too_wide
    if not has_plain_neurons(task):
        yield "rebuilding", NEEDS_PLAIN_NEURONS
    reason = why_no_circuits(task)
    if reason:
        yield "rho-set circuits", reason
    if not has_barriers(task):
        yield "loss barriers", "they need a one-layer MLP without biases or norm"
    if not has_distance_irrelevance(task):
        yield "distance_irrelevance", "it needs a cyclic group of odd order"
