"""The fifth question: do networks have the same neurons or heads, one to one?

A unit counts for as much as it moves the outputs. Beside that is the layers' geometry.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int
from scipy.optimize import linear_sum_assignment

from repuniv_jax._core.networks import Cache
from repuniv_jax._core.numerics import ratio, unstack
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.networks import Model, Networks, respond, trace
from repuniv_jax._similarity.probing import PAIR, Probe, sample, waves_of
from repuniv_jax._similarity.symmetry import Pair, Symmetry
from repuniv_jax.stats._similarity import unbiased_gram

_ROWS = 1024
_ROWS_OF_A_PATTERN = 2**15
_ROWS_FOR_GEOMETRY = 256
_INPUTS_WITH_SEVERAL_PLACES = 512
_MOST_UNITS = 2048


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
        rotation = np.linalg.qr(random.normal(size=(count, count)))[0].astype(np.float32)
        halves = (self.halves * self.lengths[:, None]) @ rotation
        lengths = np.linalg.norm(halves, axis=1)
        sensitivity = self.sensitivity @ rotation**2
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
    weights = np.sqrt(np.outer(first.weights, second.weights))
    if first.halves.shape[1] != second.halves.shape[1] or not np.isfinite(weights).all():
        return np.nan
    to_pair, to_score = first.halves.mT @ second.halves
    pairs = linear_sum_assignment(weights * np.abs(to_pair), maximize=True)
    return np.sum(weights[pairs] * np.sign(to_pair[pairs]) * to_score[pairs])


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
    probe = probe.first(_ROWS if probe.places == 1 else _INPUTS_WITH_SEVERAL_PLACES)
    names = [name for networks in stacks for name in networks.names]
    layers: list[Layers] = []
    for wave in waves_of(stacks, "neurons", each_run):
        inputs = np.broadcast_to(probe.x, (len(wave.names), *probe.x.shape))
        layers += _layers(wave, inputs, probe, each_run.quiet)
    hooks = list(dict.fromkeys(hook for own in layers for hook in own))
    if not hooks:
        return xr.Dataset()
    random = np.random.default_rng(0)
    found = np.full((3, len(names), len(names), len(hooks)), np.nan, np.float32)
    for i, j, theirs in _pairs(stacks, layers, probe, each_run, symmetry):
        found[0, i, j] = found[0, j, i] = _by_hook(match, layers[i], theirs, hooks)
        found[1, i, j] = found[1, j, i] = _by_hook(cka, layers[i], theirs, hooks)
        if (names[i], names[j]) in rotated:
            turned = {hook: units.rotated(random) for hook, units in theirs.items()}
            found[2, i, j] = found[2, j, i] = _by_hook(match, layers[i], turned, hooks)
    variables = {"same_parts": found[0], "cka": found[1]}
    if rotated:
        variables["rotated_same_parts"] = found[2]
    return xr.Dataset(
        {name: ((*PAIR, "hook"), x) for name, x in variables.items()}, {"hook": hooks}
    )


def _by_hook(
    measure: Callable[[Units, Units], float], ours: Layers, theirs: Layers, hooks: list[str]
) -> list[float]:
    """Layers go by name if the networks have the same names, and else each takes its closest."""
    if ours.keys() == theirs.keys():
        found = {hook: measure(ours[hook], theirs[hook]) for hook in ours}
    elif ours and theirs:
        table = np.array(
            [[measure(one, other) for other in theirs.values()] for one in ours.values()]
        )
        found = dict(zip(theirs, np.fmax.reduce(table, axis=0), strict=True))
        for hook, best in zip(ours, np.fmax.reduce(table, axis=1), strict=True):
            found[hook] = (best + found.get(hook, best)) / 2
    else:
        found = {}
    return [found.get(hook, np.nan) for hook in hooks]


def _pairs(
    stacks: Sequence[Networks],
    layers: Sequence[Layers],
    probe: Probe,
    each_run: RunMapper,
    symmetry: Symmetry | None,
) -> Iterator[tuple[int, int, Layers]]:
    """Each run with itself and with every later one, and the latter's layers for that pair."""

    def under_symmetry(first: Networks, later: int, symmetry: Symmetry) -> Iterator[Layers]:
        for wave in waves_of(_from_row(stacks, later), "", each_run.quiet):
            inputs = symmetry.inputs_for(first, wave, probe.x, each_run.quiet)
            yield from _layers(wave, inputs, probe, each_run.quiet)

    for i, first in enumerate(one for networks in stacks for one in networks.in_waves(1)):
        each_run.show(f"matching neurons, run {i + 1} of {len(layers)}")
        yield i, i, layers[i]
        others = under_symmetry(first, i + 1, symmetry) if symmetry else layers[i + 1 :]
        for j, theirs in enumerate(others, start=i + 1):
            yield i, j, theirs


def _from_row(stacks: Sequence[Networks], first: int) -> list[Networks]:
    rest = []
    for networks in stacks:
        rest.append(networks.rows(slice(max(first, 0), None)))
        first -= len(networks.names)
    return rest


def _layers(
    networks: Networks, inputs: np.ndarray, probe: Probe, each_run: RunMapper
) -> list[Layers]:
    """Each network runs on its own row of `inputs`, which is a version of the probe's."""
    compared = networks.traced(probe.x).compared
    hooks = [name for name, layer in compared.items() if _is_matched(name, layer)]
    if not hooks:
        return [{}] * len(networks.names)
    scored = {name: _scored_examples(name, compared[name], probe) for name in hooks}
    shared = _direction(probe), scored
    sampled = each_run("", _sampled_layers, networks.model, networks.params, inputs, shared=shared)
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
    shape = *probe.is_scored.shape, probe.classes
    direction = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), shape)
    if probe.has_logits and probe.classes == 2:
        direction[..., 1] = -direction[..., 0]
    elif probe.has_logits and probe.classes > 2:
        direction -= direction.mean(axis=-1, keepdims=True)
    return direction * probe.is_scored[..., None]


def _scored_examples(name: str, layer: jax.ShapeDtypeStruct, probe: Probe) -> Int[np.ndarray, "n"]:
    axes = _axes_of_examples(name, layer, probe.is_scored.shape)
    return np.flatnonzero(probe.is_scored.any(axis=tuple(range(axes, probe.is_scored.ndim))))


def _axes_of_examples(name: str, layer: Any, places: tuple[int, ...]) -> int:
    """An example is an input, or one place of it if the layer has the places of the outputs."""
    leading = layer.shape[:-1]
    if _is_pattern(name, layer):
        leading = layer.shape[0], layer.shape[2]
    are_shared = [ours == theirs for ours, theirs in zip(leading, places, strict=False)]
    return max(1, [*are_shared, False].index(False))


def _sampled_layers(
    model: Model, params: Params, x: Array, direction: Array, scored: dict[str, Array]
) -> dict[str, Sampled]:
    hooks = list(scored)

    def projected(nudges: Cache) -> tuple[Array, Cache]:
        added = {name: functools.partial(jnp.add, nudge) for name, nudge in nudges.items()}
        outputs, cache = respond(model.forward, params, x, lambda x, _: (x, added))
        layers = {name: cache[name] for name in hooks}
        return jnp.vdot(outputs.astype(jnp.float32), direction), layers

    shapes = trace(model, params, x).compared
    slopes = {name: jnp.zeros(shapes[name].shape) for name in hooks}
    try:
        slopes, cache = jax.grad(projected, has_aux=True)(slopes)
    except ValueError:  # a forward pass with a while loop or a callback has no slope
        _, cache = projected({})
    places = direction.shape[:-1]
    return {name: _sampled(name, cache[name], slopes[name], places, scored[name]) for name in hooks}


def _sampled(
    name: str, activation: Array, slope: Array, places: tuple[int, ...], scored: Array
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
    examples = activation.reshape(math.prod(places[:axes]), -1)[scored]
    rows = examples.reshape(-1, units)
    return Sampled(
        rows[sample(len(rows), most)],
        jnp.square(slope).reshape(-1, units).mean(axis=0),
        unbiased_gram(examples[sample(len(examples), _ROWS_FOR_GEOMETRY)]),
    )


def _is_pattern(name: str, layer: Any) -> bool:
    """Its units are its heads, on the second axis. Any other layer has them on the last."""
    return name.endswith("pattern") and layer.ndim == 4


def _is_matched(name: str, layer: jax.ShapeDtypeStruct) -> bool:
    return layer.ndim == 1 or _is_pattern(name, layer) or layer.shape[-1] <= _MOST_UNITS


@functools.cache
def _above_the_diagonal(size: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(size, 1)
