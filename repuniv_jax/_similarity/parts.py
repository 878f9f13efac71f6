"""The fifth question: do networks have the same neurons or heads, one to one?

A unit counts for as much as it moves the outputs. Beside that is the layers' geometry.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int
from scipy.fft import dct
from scipy.optimize import linear_sum_assignment

from repuniv_jax._core.batches import Batch
from repuniv_jax._core.networks import Cache
from repuniv_jax._core.numerics import ratio, unstack
from repuniv_jax._core.task import Params
from repuniv_jax._device.cores import in_threads
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.networks import Eager, Model, Networks, respond, trace
from repuniv_jax._similarity.probing import (
    PAIR,
    WORK_OF_A_PASS,
    Probe,
    by_fold,
    for_each_network,
    sample,
)
from repuniv_jax._similarity.symmetry import Pair, Symmetry
from repuniv_jax.stats._similarity import unbiased_gram

_ROWS = 1024
_ROWS_OF_A_PATTERN = 2**15
_ROWS_FOR_GEOMETRY = 256
_INPUTS_WITH_SEVERAL_PLACES = 512
_FEWEST_INPUTS = 8
_MOST_UNITS = 2048  # of a wider layer, so many are paired with the other's, which all stay


class Sampled(NamedTuple):
    """What the device keeps of a layer."""

    rows: Float[Array, "rows units"]  # the two halves come from different inputs
    sensitivity: Float[Array, "units"]  # the mean squared slope of the outputs
    gram: Float[Array, "some some"]


class Units(NamedTuple):
    """A layer, made ready to be compared with many others."""

    halves: Float[np.ndarray, "2 rows units"]  # each unit centred, and of length 1
    lengths: Float[np.ndarray, "2 units"]
    sensitivity: Float[np.ndarray, "units"]
    geometry: Float[np.ndarray, "pairs"]  # of length 1

    @classmethod
    def of(cls, layer: Sampled) -> "Units":
        rows, sensitivity, gram = map(np.asarray, layer)
        halves = rows[: len(rows) // 2 * 2].reshape(2, -1, rows.shape[1])
        halves = halves - halves[:, :1]
        halves = ratio(halves - halves.mean(axis=1, keepdims=True), np.abs(halves).max())
        lengths = np.linalg.norm(halves, axis=1)
        geometry = gram[_above_the_diagonal(len(gram))]
        unit_halves = ratio(halves, lengths[:, None])
        return cls(unit_halves, lengths, sensitivity, geometry / np.linalg.norm(geometry))

    def rotated(self, random: np.random.Generator) -> "Units":
        """The same geometry, in which single units mean nothing."""
        count = self.lengths.shape[1]
        halves = self.halves * self.lengths[:, None]
        if count <= _MOST_UNITS:
            rotation = np.linalg.qr(random.normal(size=(count, count)))[0].astype(np.float32)
            halves, sensitivity = halves @ rotation, self.sensitivity @ rotation**2
        else:  # this rotation needs no matrix
            halves = dct(halves * random.choice(np.array([-1, 1], "f4"), count), norm="ortho")
            sensitivity = np.full(count, self.sensitivity.mean())
        lengths = np.linalg.norm(halves, axis=1)
        return Units(ratio(halves, lengths[:, None]), lengths, sensitivity, self.geometry)

    @property
    def weights(self) -> Float[np.ndarray, "units"]:
        """Each unit's share in moving the outputs. One that is constant in either half has none."""
        effect = self.lengths.prod(axis=0, dtype=float) * self.sensitivity
        return effect / effect.sum()


Layers = dict[str, Units]


def match(first: Units, second: Units) -> float:
    """Units are paired on one half of the inputs, and correlated on the other.

    A pair counts by the geometric mean of its units' weights, so a unit that only one network reads
    is no match. A unit may match the negative of another.
    """
    return _match_by_fold(first, second, 0)[0]


def _match_by_fold(first: Units, second: Units, folds: int) -> Float[np.ndarray, "1+folds"]:
    """The match, and what it would be without each fold of the rows that it is scored on."""
    if first.lengths.shape[1] > second.lengths.shape[1]:
        first, second = second, first
    ours, theirs = first.weights, second.weights
    is_known = np.isfinite(ours).all() and np.isfinite(theirs).all()
    if first.halves.shape[1] != second.halves.shape[1] or not is_known:
        return np.full(1 + folds, np.nan)
    strongest = np.argsort(-ours, kind="stable")[:_MOST_UNITS]
    weights = np.sqrt(np.outer(ours[strongest], theirs)) / ours[strongest].sum()
    correlations = first.halves[0][:, strongest].T @ second.halves[0]
    pairs = linear_sum_assignment(weights * np.abs(correlations), maximize=True)
    weights, signs = weights[pairs], np.sign(correlations[pairs])
    apart = first.halves[1][:, strongest[pairs[0]]] - signs * second.halves[1][:, pairs[1]]
    shortfalls = np.square(apart) @ weights / 2  # a correlation is 1 less half a squared distance
    fold_of_row = np.arange(len(apart)) * folds // len(apart)
    means = [shortfalls.mean(), *(shortfalls[fold_of_row != k].mean() for k in range(folds))]
    return np.minimum(1, weights.sum() - len(apart) * np.array(means))


def cka(first: Units, second: Units) -> float:
    if len(first.geometry) != len(second.geometry) or not len(first.geometry):
        return np.nan
    return float(first.geometry @ second.geometry)


def compare_parts(
    stacks: Sequence[Networks],
    probe: Probe,
    each_run: RunMapper,
    symmetry: Symmetry | None = None,
    rotated: Collection[Pair] = (),
) -> xr.Dataset:
    """The pairs in `rotated` also get the null of a random rotation."""
    most = _ROWS if probe.places == 1 else _INPUTS_WITH_SEVERAL_PLACES
    affordable = max(_FEWEST_INPUTS, WORK_OF_A_PASS / probe.work)
    probe = probe.first(min(most, probe.at_once, affordable))
    names = [name for networks in stacks for name in networks.names]

    def of_wave(wave: Networks) -> list[Layers]:
        inputs = jax.tree.map(functools.partial(_for_each, wave), probe.x)
        return _layers(wave, inputs, probe, each_run.quiet)

    layers = for_each_network(of_wave, stacks, "neurons", each_run)
    hooks = list(dict.fromkeys(hook for own in layers for hook in own))
    if not hooks:
        return xr.Dataset()
    folds = len(probe.without_folds(probe.rows))
    measure = functools.partial(_match_by_fold, folds=folds)
    matches = np.full((len(names), len(names), len(hooks), 1 + folds), np.nan, np.float32)
    geometry, by_chance = np.full((2, *matches.shape[:-1], 1), np.nan, np.float32)
    if symmetry:
        symmetry.prepare(stacks, each_run.quiet)

    def fill_row(i: int) -> None:
        each_run.show(f"matching neurons, run {i + 1} of {len(names)}")
        random = np.random.default_rng(i)
        later: Iterable[Layers] = layers[i + 1 :]
        if symmetry:
            later = _under_symmetry(stacks, i, probe, each_run.quiet, symmetry)
        for j, theirs in enumerate(itertools.chain([layers[i]], later), start=i):
            _note(matches, i, j, _by_hook(measure, layers[i], theirs), hooks)
            _note(geometry, i, j, _by_hook(cka, layers[i], theirs), hooks)
            if (names[i], names[j]) in rotated:
                turned = {hook: units.rotated(random) for hook, units in theirs.items()}
                _note(by_chance, i, j, _by_hook(match, layers[i], turned), hooks)

    in_threads(fill_row, range(len(names)), each_run.threads)
    variables = {"same_parts": matches, "cka": geometry}
    if rotated:
        variables["rotated_same_parts"] = by_chance
    found = {name: ((*PAIR, "hook"), x[..., 0]) for name, x in variables.items()}
    without = by_fold("parts", list(np.moveaxis(matches[..., 1:], -1, 0)), "hook")
    return xr.Dataset(found | without, {"hook": hooks})


def _for_each(networks: Networks, leaf: np.ndarray) -> np.ndarray:
    return np.broadcast_to(leaf, (len(networks.names), *leaf.shape))


def _note(table: np.ndarray, i: int, j: int, by_hook: dict[str, Any], hooks: list[str]) -> None:
    for hook, value in by_hook.items():
        table[i, j, hooks.index(hook)] = table[j, i, hooks.index(hook)] = value


def _by_hook(
    measure: Callable[[Units, Units], Any], ours: Layers, theirs: Layers
) -> dict[str, Any]:
    """Layers go by name if the networks have the same names, and else each takes its closest."""
    if ours.keys() == theirs.keys():
        return {hook: measure(ours[hook], theirs[hook]) for hook in ours}
    if not (ours and theirs):
        return {}
    table = np.array([[measure(one, other) for other in theirs.values()] for one in ours.values()])
    found = dict(zip(theirs, np.fmax.reduce(table, axis=0), strict=True))
    for hook, best in zip(ours, np.fmax.reduce(table, axis=1), strict=True):
        found[hook] = (best + found.get(hook, best)) / 2
    return found


def _under_symmetry(
    stacks: Sequence[Networks], row: int, probe: Probe, each_run: RunMapper, symmetry: Symmetry
) -> Iterator[Layers]:
    """The layers of each later network, on the inputs at which it is most like this row's."""
    first = next(x for x in _from_row(stacks, row) if x.names).rows(slice(1))
    for networks in _from_row(stacks, row + 1):
        for wave in networks.in_waves(each_run.max_width):
            inputs = symmetry.inputs_for(first, wave, probe.x, each_run)
            yield from _layers(wave, inputs, probe, each_run)


def _from_row(stacks: Sequence[Networks], first: int) -> list[Networks]:
    rest = []
    for networks in stacks:
        rest.append(networks.rows(slice(max(first, 0), None)))
        first -= len(networks.names)
    return rest


def _layers(networks: Networks, inputs: Batch, probe: Probe, each_run: RunMapper) -> list[Layers]:
    """Each network runs on its own row of `inputs`, which is a version of the probe's."""
    compared = networks.traced(probe.x).compared
    hooks = list(compared)
    if not hooks:
        return [{}] * len(networks.names)
    kept = {name: _kept(name, compared[name], probe) for name in hooks}
    shared = _direction(probe), probe.watched, kept
    sampled = networks.map(each_run, _sampled_layers, networks.model, inputs, shared=shared)
    found = []
    for own in unstack(sampled):
        if not any(layer.sensitivity.any() for layer in own.values()):
            # Where no slope reaches the outputs, as in a recorded network, all units count alike.
            own = {k: x._replace(sensitivity=x.sensitivity + 1) for k, x in own.items()}
        found.append({hook: Units.of(own[hook]) for hook in hooks})
    return found


@functools.lru_cache(maxsize=2)
def _direction(probe: Probe) -> Float[np.ndarray, "inputs *places classes"]:
    """A random change of the scored outputs. Raising all logits together would be none."""
    shape = *probe.is_scored.shape, len(probe.watched)
    direction = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), shape)
    if probe.has_logits and probe.classes == 2:
        direction[..., 1] = -direction[..., 0]
    elif probe.has_logits and probe.classes > 2:
        direction -= direction.mean(axis=-1, keepdims=True)
    return direction * probe.is_scored[..., None]


class _Kept(NamedTuple):
    examples: Int[Any, "scored"]
    real: Int[Any, "positions"] | None  # if an example has positions, of which some are padding


def _kept(name: str, layer: jax.ShapeDtypeStruct, probe: Probe) -> _Kept:
    places, is_real = probe.is_scored.shape, probe.is_real
    axes = _axes_of_examples(name, layer, places)
    examples = np.flatnonzero(probe.is_scored.any(axis=tuple(range(axes, len(places)))))
    if axes == 1 and is_real is not None and layer.shape[:-1] == is_real.shape:
        return _Kept(examples, np.flatnonzero(is_real))
    return _Kept(examples, None)


def _axes_of_examples(name: str, layer: Any, places: tuple[int, ...]) -> int:
    """An example is an input, or one place of it if the layer has the places of the outputs."""
    leading = layer.shape[:-1]
    if _is_pattern(name, layer):
        leading = layer.shape[0], layer.shape[2]
    are_shared = [ours == theirs for ours, theirs in zip(leading, places, strict=False)]
    return max(1, [*are_shared, False].index(False))


def _sampled_layers(
    model: Model, params: Params, x: Batch, direction: Array, classes: Array, kept: dict[str, _Kept]
) -> dict[str, Sampled]:
    if isinstance(model.forward, Eager):
        slopes, cache = model.forward.slopes(x, list(kept), direction, classes)
    else:
        slopes, cache = _slopes(model, params, x, direction, classes)
    places = direction.shape[:-1]
    return {name: _sampled(name, cache[name], slopes[name], places, kept[name]) for name in kept}


def _slopes(
    model: Model, params: Params, x: Batch, direction: Array, classes: Array
) -> tuple[Cache, Cache]:
    """As `Eager.slopes`."""
    shapes = trace(model, params, x).compared

    def projected(nudges: Cache) -> tuple[Array, Cache]:
        added = {name: functools.partial(jnp.add, nudge) for name, nudge in nudges.items()}
        outputs, cache = respond(model.forward, params, x, lambda x, _: (x, added))
        watched = outputs.reshape(*direction.shape[:-1], -1)[..., classes].astype(jnp.float32)
        return jnp.vdot(watched, direction), {name: cache[name] for name in shapes}

    zeros = {name: jnp.zeros(layer.shape) for name, layer in shapes.items()}
    try:
        return jax.grad(projected, has_aux=True)(zeros)
    except ValueError:  # a forward pass with a while loop or a callback has no slope
        return zeros, projected({})[1]


@functools.partial(jax.jit, static_argnames=("name", "places"))
def _sampled(
    name: str, activation: Array, slope: Array, places: tuple[int, ...], kept: _Kept
) -> Sampled:
    axes = _axes_of_examples(name, activation, places)
    activation, most = jnp.asarray(activation, jnp.float32), _ROWS
    if _is_pattern(name, activation):
        # Any two heads share what the mask lets them see, so only the rest can tell them apart.
        is_visible = (activation != 0).any(axis=(0, 1), keepdims=True)
        even = ratio(is_visible, is_visible.sum(axis=-1, keepdims=True))
        activation = jnp.moveaxis(activation - even, 1, -1)
        slope = jnp.moveaxis(slope * is_visible, 1, -1)
        most = _ROWS_OF_A_PATTERN
    units = math.prod(activation.shape[1:][-1:])
    if kept.real is not None:
        is_real = jnp.zeros(math.prod(activation.shape[:2])).at[kept.real].set(1)
        activation *= is_real.reshape(*activation.shape[:2], 1)
    examples = activation.reshape(math.prod(places[:axes]), -1)[kept.examples]
    rows = examples.reshape(-1, units)
    if kept.real is not None:
        rows = activation.reshape(-1, units)[kept.real]
    return Sampled(
        rows[sample(len(rows), most)],
        jnp.square(slope).reshape(-1, units).mean(axis=0),
        unbiased_gram(examples[sample(len(examples), _ROWS_FOR_GEOMETRY)]),
    )


def _is_pattern(name: str, layer: Any) -> bool:
    """Its units are its heads, on the second axis. Any other layer has them on the last."""
    return name.endswith("pattern") and layer.ndim == 4


@functools.cache
def _above_the_diagonal(size: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(size, 1)
