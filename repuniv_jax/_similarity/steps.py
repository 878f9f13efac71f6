"""The third question: do networks combine the columns of their input in the same order?

Redraw column A, column B, or both. If a layer still keeps A and B apart, then its activation with
both redrawn is h(A) + h(B) - h(neither). So we write that sum in its place, and run on. The outputs
move only if A and B have met by that layer, and the rest of the network relies on it.

A network's *order* says, for every three columns, whether A meets B before it meets C. That fixes
the tree of its computation, however its gates are built and in whichever layers they lie.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Bool, Float, Int
from scipy.spatial.distance import pdist, squareform

from repuniv_jax._core.batches import Batch, recombined, unmoved
from repuniv_jax._core.networks import Cache, Replacements
from repuniv_jax._core.numerics import ratio, unstack
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.columns import differing_donors, least_overlapping, taking
from repuniv_jax._similarity.networks import (
    Model,
    Networks,
    in_turn,
    respond,
    respond_to_each,
    trace,
)
from repuniv_jax._similarity.probing import (
    PAIR,
    WORK_OF_A_PASS,
    Probe,
    by_fold,
    for_each_network,
    sample,
)

# A trial is one pair of columns on one input, in every layer.
_USUAL_WORK, _MOST_WORK = WORK_OF_A_PASS / 2, 8 * WORK_OF_A_PASS
_USUAL_TRIALS = 1024
_MOST_INPUTS, _USUAL_INPUTS, _FEWEST_INPUTS = 256, 32, 8
_MOST_COLUMNS, _FEWEST_COLUMNS = 32, 4
_FEWEST_LAYERS = 4

_NEGLIGIBLE = 0.01  # of a squared effect, beside the one that it is set against
_LEAST_ORDER = 0.1
_CLEAR_ORDER = 0.4
_MOST_CONTESTED = 1024
_RELABELLINGS = 12


class _Plan(NamedTuple):
    """For all networks. Version 0 is the inputs, and version k + 1 has column k redrawn."""

    x: Batch
    sources: Int[Any, "version inputs size"]
    is_scored: Bool[Any, "inputs places"]
    in_fold: Float[Any, "inputs fold"]  # each input's share in the mean
    classes: Int[Any, "classes"]
    in_group: Float[Any, "outputs group"]  # one-hot

    def in_parts(self, most: int) -> Iterator["_Plan"]:
        inputs = len(self.in_fold)
        for own in np.array_split(np.arange(inputs), math.ceil(inputs / most)):
            yield self._replace(
                sources=self.sources[:, own],
                is_scored=self.is_scored[own],
                in_fold=self.in_fold[own],
            )


class _Effects(NamedTuple):
    """Squared changes in one network's outputs. Further axes split them by fold or group."""

    of_column: Float[Any, "column *further"]
    lost: Float[Any, "pair layer *further"]  # kept apart in each layer, and last in the outputs

    def summed(self, chosen: Any = slice(None)) -> "_Effects":
        """Over the last axis, or over the part of it that is chosen."""
        return _Effects(*(x[..., chosen].sum(axis=-1) for x in self))


def compare_steps(
    stacks: Sequence[Networks], probe: Probe, answers: xr.Dataset, each_run: RunMapper
) -> xr.Dataset:
    """`answers` has the networks' `reliance` and `same_function`."""
    if len(probe.columns) < 3 or not all(x.traced(probe.x).intervened for x in stacks):
        # There is only one order to be found, so nothing is run.
        no_room = "run", np.zeros(answers.sizes["run"])
        return xr.Dataset({"same_steps": np.nan * answers.same_function, "room_for_steps": no_room})
    stacks = [_with_affordable_layers(networks, probe) for networks in stacks]
    names, plan = _plan(stacks, probe, answers.reliance.values)
    of_wave = functools.partial(_effects_of, probe=probe, plan=plan, each_run=each_run.quiet)
    in_folds = for_each_network(of_wave, stacks, "the order of steps", each_run)
    by_group = [own.summed() for own in in_folds]
    whole = [own.summed() for own in by_group]
    orders = np.array([_order(own) for own in whole])
    has_room = np.array([_has_room(own) for own in whole])
    # A model's wiring can impose an order. Towards unrelated answers, that is not the same steps.
    counts_for = np.clip(2 * answers.same_function.values, 0, 1)
    counts_for[np.outer(~has_room, ~has_room)] = np.nan
    by_chance = np.mean([_agreement(orders, x) for x in _relabelled(orders, len(names))], axis=0)
    found = {
        "same_steps": (PAIR, counts_for * _agreement(orders, orders)),
        "relabelled_same_steps": (PAIR, counts_for * by_chance),
        "contested_steps": (PAIR, _distances_where_contested(by_group, orders)),
        "room_for_steps": ("run", has_room.astype(float)),
        "meeting": (("run", "column", "other_column"), [_meeting_depths(own) for own in whole]),
        **by_fold("steps", [counts_for * x for x in _without_folds(in_folds, probe.folds)]),
    }
    by_name = xr.Dataset(found, {"column": names, "other_column": names})
    return by_name.reindex(column=list(probe.columns))


def _without_folds(effects: Sequence[_Effects], folds: int) -> Iterator[np.ndarray]:
    if folds == 1:
        return
    for kept in ~np.eye(folds, dtype=bool):
        orders = np.array([_order(own.summed(kept).summed()) for own in effects])
        yield _agreement(orders, orders)


def _with_affordable_layers(networks: Networks, probe: Probe) -> Networks:
    """Evenly spaced ones, if even the fewest trials would cost too much."""
    layers = list(networks.traced(probe.x).intervened)
    fewest_trials = _FEWEST_INPUTS * math.comb(_FEWEST_COLUMNS, 2)
    most = max(_FEWEST_LAYERS, int(_MOST_WORK / (fewest_trials * probe.work)))
    if len(layers) <= most:
        return networks
    kept = tuple(layers[k] for k in np.linspace(0, len(layers) - 1, most).round().astype(int))
    return networks._replace(model=networks.model._replace(intervened=kept))


def _plan(
    stacks: Sequence[Networks], probe: Probe, reliance: np.ndarray
) -> tuple[list[str], _Plan]:
    """As many columns and inputs as the costliest network affords, the most relied on first."""
    work = probe.work * (1 + max(len(x.traced(probe.x).intervened) for x in stacks))
    trials = np.clip(_USUAL_TRIALS, _USUAL_WORK / work, _MOST_WORK / work)
    count = np.clip(math.isqrt(int(2 * trials / _USUAL_INPUTS)), _FEWEST_COLUMNS, _MOST_COLUMNS)
    most_relied_on = np.argsort(-np.nan_to_num(reliance).mean(axis=0), kind="stable")[:count]
    names = [name for k, name in enumerate(probe.columns) if k in most_relied_on]
    inputs = min(trials / math.comb(len(names), 2), max(_USUAL_INPUTS, 2 * len(probe) / len(names)))
    inputs = int(np.clip(inputs, _FEWEST_INPUTS, _MOST_INPUTS))
    # Two columns that share an entry would seem to have met before the first layer.
    rows = least_overlapping([probe.columns[name] for name in names])[:inputs]
    versions = [unmoved(probe.x)[rows]]
    for name in names:
        donors = differing_donors(probe.x, probe.columns[name])
        versions.append(taking(probe.x, probe.columns, {name: donors})[rows])
    groups = probe.output_groups.ravel()
    in_group = np.eye(groups.max() + 1, dtype=np.float32)[groups]
    in_fold = np.eye(probe.folds, dtype=np.float32)[np.arange(len(rows)) % probe.folds] / len(rows)
    is_scored = probe.is_scored[rows].reshape(-1, probe.places)
    return names, _Plan(probe.x, np.stack(versions), is_scored, in_fold, probe.watched, in_group)


def _effects_of(
    networks: Networks, probe: Probe, plan: _Plan, each_run: RunMapper
) -> list[_Effects]:
    """By group and fold."""
    constant = networks.model, probe.has_logits and probe.classes > 1
    parts = plan.in_parts(math.ceil(2 * probe.at_once / len(plan.sources)))
    by_part = [networks.map(each_run, _effects, constant, shared=(part,)) for part in parts]
    return unstack(jax.tree.map(lambda *each: sum(each), *by_part))


def _effects(constant: tuple[Model, bool], params: Params, plan: _Plan) -> _Effects:
    model, has_logits = constant
    versions, inputs, _ = plan.sources.shape
    outputs, cache = respond(model.forward, params, recombined(plan.x, plan.sources))
    order = list(trace(model, params, plan.x).intervened)

    def watched(outputs: Array, _: Any = None) -> Float[Array, "rows places classes"]:
        by_place = outputs.reshape(len(outputs), plan.is_scored.shape[1], -1)
        return by_place[..., plan.classes].astype(jnp.float32)

    def by_version(rows: Array) -> Array:
        return rows.reshape(versions, inputs, *rows.shape[1:])

    outputs = by_version(watched(outputs))
    layers = {name: by_version(cache[name]) for name in order}

    def size(change: Float[Array, "each inputs places classes"]) -> Float[Array, "each group fold"]:
        if has_logits:
            change -= change.mean(axis=-1, keepdims=True)
        squares = jnp.where(plan.is_scored[..., None], change**2, 0)
        in_folds = plan.in_fold.T @ squares.reshape(len(squares), inputs, -1)
        return (in_folds @ plan.in_group).mT

    def lost(pair: Int[Array, "2"]) -> Float[Array, "layer group fold"]:
        def apart(each: Array) -> Array:
            return each[pair[0]] + each[pair[1]] - each[0]

        one, other = plan.sources[pair]
        batch = recombined(plan.x, jnp.where(one != plan.sources[0], one, other))
        kept_apart = functools.partial(_overwritten, {name: apart(layers[name]) for name in order})
        numbers = np.arange(-1, len(order))  # the first pass overwrites nothing
        passes = respond_to_each(model.forward, params, batch, kept_apart, numbers, watched)
        return size(jnp.concatenate([passes[1:], apart(outputs)[None]]) - passes[:1])

    pairs = 1 + np.transpose(np.triu_indices(versions - 1, 1))
    return _Effects(size(outputs[1:] - outputs[:1]), in_turn(model.forward, lost, pairs))


def _overwritten(values: Cache, x: Batch, layer: Int[Array, ""]) -> tuple[Batch, Replacements]:
    return x, {
        name: functools.partial(jnp.where, layer == number, value)
        for number, (name, value) in enumerate(values.items())
    }


def _met(effects: _Effects) -> Float[np.ndarray, "layer column column"]:
    """How far each two columns have met by each layer, from 0 to 1."""
    first, second = np.triu_indices(len(effects.of_column), 1)
    weaker = np.minimum(effects.of_column[first], effects.of_column[second])
    in_the_end = effects.lost[:, -1] + _NEGLIGIBLE * weaker
    shares = np.sqrt(np.minimum(ratio(effects.lost.T, in_the_end), 1))
    met = np.zeros((len(shares), len(effects.of_column), len(effects.of_column)), np.float32)
    met[:, first, second] = met[:, second, first] = np.maximum.accumulate(shares)
    return met


def _relevance(effects: _Effects) -> Float[np.ndarray, "column"]:
    """Near 0 for a column that the outputs hardly depend on, and else near 1."""
    squared = ratio(effects.of_column, effects.of_column.max()) ** 2
    return squared / (squared + _NEGLIGIBLE**2)


@functools.cache
def _triples(columns: int) -> Int[np.ndarray, "3 triple"]:
    """Each column A, with every two others B and C."""
    others = itertools.product(range(columns), itertools.combinations(range(columns), 2))
    return np.array([(a, b, c) for a, (b, c) in others if a not in (b, c)]).T.copy()


def _order(effects: _Effects) -> Float[np.ndarray, "triple"]:
    """1 if A meets B first, -1 if it meets C first, and 0 if it meets both at once."""
    with_b, with_c, relevance = _met_in_triples(effects)
    lead = with_b - with_c
    return (np.maximum(lead.max(axis=0), 0) + np.minimum(lead.min(axis=0), 0)) * relevance


def _has_room(effects: _Effects) -> bool:
    """Whether some layer lies between two meetings. Else the outputs alone settle the order."""
    with_b, with_c, relevance = _met_in_triples(effects)
    leads = [np.minimum(x - y, y[-1] - y) for x, y in ((with_b, with_c), (with_c, with_b))]
    return bool(np.max(leads * relevance) >= _LEAST_ORDER)


def _met_in_triples(effects: _Effects) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By layer and triple, how far A has met B, and how far C. Then each triple's relevance."""
    columns, relevance = len(effects.of_column), _relevance(effects)
    a, b, c = _triples(columns)
    met = _met(effects).reshape(-1, columns**2)
    with_b, with_c = (met.take(a * columns + other, axis=1) for other in (b, c))
    return with_b, with_c, relevance.take(a) * relevance.take(b) * relevance.take(c)


def _meeting_depths(effects: _Effects) -> Float[np.ndarray, "column column"]:
    """The number of the layer by which two columns have met, from 1. NaN if one is not used."""
    is_used = _relevance(effects) > 0.5
    return np.where(np.outer(is_used, is_used), 1 + (1 - _met(effects)).sum(axis=0), np.nan)


def _agreement(
    orders: Float[np.ndarray, "runs triple"], others: Float[np.ndarray, "runs triple"]
) -> Float[np.ndarray, "runs runs"]:
    """The cosine, since the size of an order depends on the gates. Two that have none agree."""
    floor = _LEAST_ORDER**2
    lengths = np.sqrt(np.square(orders).sum(axis=1) + floor)
    products = (orders @ others.T + others @ orders.T) / 2
    return (products + floor) / np.outer(lengths, lengths)


def _relabelled(orders: Float[np.ndarray, "runs triple"], columns: int) -> Iterator[np.ndarray]:
    """The orders of networks whose columns have changed places at random."""
    random, (a, b, c) = np.random.default_rng(0), _triples(columns)
    place = np.zeros((columns,) * 3, int)
    place[a, b, c] = place[a, c, b] = np.arange(len(a))
    for _ in range(_RELABELLINGS):
        label = random.permutation(columns)
        signs = np.sign(label[c] - label[b]).astype(orders.dtype)
        yield signs * orders[:, place[label[a], label[b], label[c]]]


def _distances_where_contested(
    effects: Sequence[_Effects], orders: Float[np.ndarray, "runs triple"]
) -> Float[np.ndarray, "runs runs"]:
    """Only where one run has a clear order that another lacks, in all outputs or in a group."""
    contested = [_contested(orders)]
    strongest = np.array([own.of_column.sum(axis=0) for own in effects])
    matters = strongest > _NEGLIGIBLE * strongest.mean(axis=1, keepdims=True)
    for group in np.flatnonzero(matters.any(axis=0)):
        of_group = np.array([_order(_Effects(*(x[..., group] for x in own))) for own in effects])
        contested.append(_contested(of_group * matters[:, group, None]))
    return squareform(pdist(np.hstack(contested), "sqeuclidean"))


def _contested(orders: Float[np.ndarray, "runs triple"]) -> Float[np.ndarray, "runs some"]:
    most, least = np.fmax.reduce(orders), np.fmin.reduce(orders)
    is_contested = (most - least > _CLEAR_ORDER) & (least < _LEAST_ORDER) & (most > -_LEAST_ORDER)
    triples = np.flatnonzero(is_contested)
    return orders[:, triples[sample(len(triples), _MOST_CONTESTED)]]
