"""Putting the same held-out inputs through networks, and keeping what is to be compared."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.networks import Cache
from repuniv_jax._core.numerics import ratio, take
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity import interventions
from repuniv_jax._similarity.interventions import Sources
from repuniv_jax._similarity.measures import Units
from repuniv_jax._similarity.networks import Model, Networks, respond

Outputs = Float[np.ndarray, "scored classes"]
"""The outputs that count, as probabilities if they were logits."""
Layers = dict[str, Units]

_FEWEST_INPUTS = 32
_MOST_NUMBERS_IN_A_PASS = 2**25
_NUMBERS_KEPT = 2**17
_ROWS = 1024
_ROWS_OF_A_PATTERN = 2**15
_MOST_UNITS = 2048


class Readout(NamedTuple):
    classes: int  # the length of a row of outputs
    has_logits: bool


@dataclass(frozen=True, eq=False)
class Probe:
    """A batch of inputs, and which of a network's outputs on them count."""

    x: np.ndarray
    scored: Int[np.ndarray, "scored"]  # among the outputs, once they are laid out in rows
    input_of_row: Int[np.ndarray, "scored"]
    readout: Readout
    answers: np.ndarray | None  # for each scored row

    @classmethod
    def of(
        cls,
        model: Model,
        params: Params,
        x: Any,
        answers: Any = None,
        is_scored: Callable[[np.ndarray], Any] | None = None,
    ) -> "Probe":
        """It keeps as many of the inputs as one forward pass of this network can hold."""
        x = _affordable(model, params, x)
        shape = jax.eval_shape(lambda: compared_layers(model, params, x)[0]).shape
        if shape[:1] != x.shape[:1]:
            raise InputError("A task's forward returns one array, with a row for each input.")
        if answers is not None:
            answers = np.asarray(answers)[: len(x)]
        places, classes = _places_and_classes(shape, answers)
        scored = np.arange(math.prod(places))
        if is_scored is not None:
            scored = np.flatnonzero(_checked_mask(is_scored(x), places))
        scored = scored[_sample(len(scored), max(_ROWS, _NUMBERS_KEPT // classes))]
        if answers is not None:
            answers = answers.ravel()[scored]
        readout = Readout(classes, has_logits=answers is None or answers.dtype.kind in "biu")
        return cls(x, scored, scored // math.prod(places[1:]), readout, answers)

    @property
    def digest(self) -> str:
        """Networks can be compared if their probes have the same one."""
        parts = self.x, self.scored, self.readout.classes, self.answers
        arrays = [np.asarray(part) for part in parts if part is not None]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def mistakes(self, outputs: Float[np.ndarray, "runs scored classes"]) -> np.ndarray | None:
        if self.answers is None or not self.readout.has_logits:
            return None
        if self.readout.classes == 1:
            return (outputs[..., 0] > 0.5) != (self.answers > 0)
        return outputs.argmax(axis=-1) != self.answers


class Observed(NamedTuple):
    """One network on a probe."""

    outputs: Outputs
    shuffled: Outputs
    layers: Layers
    reliance: Float[np.ndarray, "columns"] | None


def observe(
    networks: Networks, probe: Probe, each_run: RunMapper, redraws: int
) -> Iterator[Observed]:
    """With no `redraws` of a column, reliance is not measured."""
    shuffling = interventions.shuffling(probe.x)
    for wave in networks.in_waves(each_run.max_width):
        inputs = np.broadcast_to(probe.x, (len(wave.names), *probe.x.shape))
        outputs, layers = outputs_and_layers(wave, inputs, probe, each_run)
        shuffled = _outputs_from(shuffling, wave, probe, each_run)
        reliance: Any = [None] * len(wave.names)
        if redraws:
            reliance = _reliance(wave, outputs, probe, each_run, redraws)
        yield from map(Observed, outputs, shuffled, layers, reliance)


def outputs_and_layers(
    networks: Networks, inputs: np.ndarray, probe: Probe, each_run: RunMapper
) -> tuple[Float[np.ndarray, "runs scored classes"], list[Layers]]:
    """Each network runs on its own row of `inputs`, which is a version of the probe's."""
    constant = networks.model, probe.readout
    outputs, rows = each_run(
        "", _outputs_and_rows, constant, networks.params, inputs, shared=(probe.scored,)
    )
    by_run = [take(rows, run) for run in range(len(outputs))]
    return outputs, [{name: Units.of(layer) for name, layer in own.items()} for own in by_run]


def compared_layers(model: Model, params: Params, x: Array | np.ndarray) -> tuple[Array, Cache]:
    outputs, cache = respond(model.forward, params, x)
    for name in model.compared or ():
        if not any(map(Model(model.forward, (name,)).compares, cache)):
            raise InputError(f"compared names {name}, which is no hook. {suggest(name, cache)}")
    layers = {name: activation for name, activation in cache.items() if model.compares(name)}
    if any(np.shape(activation)[:1] != x.shape[:1] for activation in layers.values()):
        raise InputError("Hand the hook only activations that have a row for each input.")
    return outputs, layers


def _reliance(
    networks: Networks, outputs: np.ndarray, probe: Probe, each_run: RunMapper, redraws: int
) -> Float[np.ndarray, "runs columns"]:
    """Each column's share in how much the outputs change when it alone is redrawn."""
    count = len(interventions.columns_of(probe.x))
    if count == 1:
        return np.ones((len(outputs), 1))
    changes = np.zeros((len(outputs), count))
    tries = np.zeros(count)
    for redrawn, sources in interventions.redrawing(probe.x, redraws):
        change = np.square(_outputs_from(sources, networks, probe, each_run) - outputs).sum(axis=-1)
        changes += change @ np.eye(count)[redrawn[probe.input_of_row]]
        tries += np.bincount(redrawn, minlength=count)
    means = ratio(changes, tries)
    return means / means.sum(axis=1, keepdims=True)


def _outputs_from(
    sources: Sources, networks: Networks, probe: Probe, each_run: RunMapper
) -> Float[np.ndarray, "runs scored classes"]:
    constant = networks.model, probe.readout
    shared = probe.x, probe.scored, sources
    return each_run("", _recombined_outputs, constant, networks.params, shared=shared)


def _outputs_and_rows(
    constant: tuple[Model, Readout], params: Params, x: Array, scored: Int[Array, "scored"]
) -> tuple[Array, Cache]:
    model, readout = constant
    outputs, layers = compared_layers(model, params, x)
    rows = {name: _as_rows(name, activation) for name, activation in layers.items()}
    narrow = {name: layer for name, layer in rows.items() if layer.shape[1] <= _MOST_UNITS}
    return _read(readout, outputs, scored), narrow


def _recombined_outputs(
    constant: tuple[Model, Readout], params: Params, x: Array, scored: Array, sources: Array
) -> Float[Array, "scored classes"]:
    model, readout = constant
    outputs, _ = respond(model.forward, params, x, interventions.recombined, sources)
    return _read(readout, outputs, scored)


def _read(readout: Readout, outputs: Array, scored: Array) -> Float[Array, "scored classes"]:
    rows = outputs.reshape(-1, readout.classes)[scored].astype(jnp.float32)
    if not readout.has_logits:
        return rows
    if readout.classes == 1:
        return jax.nn.sigmoid(rows)
    return jax.nn.softmax(rows)


def _as_rows(name: str, activation: Array) -> Float[Array, "rows units"]:
    """The last axis has the units, but an attention pattern has its heads on the second.

    The two halves of the rows come from different inputs.
    """
    activation = jnp.asarray(activation, jnp.float32)
    most = _ROWS
    if name.endswith("pattern") and activation.ndim == 4:
        # Any two heads share what the mask lets them see, so only the rest can tell them apart.
        is_visible = (activation != 0).any(axis=(0, 1), keepdims=True)
        even = ratio(is_visible, is_visible.sum(axis=-1, keepdims=True))
        activation = jnp.moveaxis(activation - even, 1, -1)
        most = _ROWS_OF_A_PATTERN
    rows = activation.reshape(-1, math.prod(activation.shape[1:][-1:]))
    return rows[_sample(len(rows), most)]


def _affordable(model: Model, params: Params, x: Any) -> np.ndarray:
    if not hasattr(x, "shape") or x.ndim == 0 or len(x) < 2:
        raise InputError(
            "A task's inputs returns one array with a row for each input, or that array and the "
            "right answers."
        )
    x = np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype))
    of_two = jax.eval_shape(lambda: compared_layers(model, params, x[:2]))
    numbers = sum(leaf.size for leaf in jax.tree.leaves(of_two))
    return x[: max(_FEWEST_INPUTS, 2 * _MOST_NUMBERS_IN_A_PASS // numbers)]


def _places_and_classes(
    shape: tuple[int, ...], answers: np.ndarray | None
) -> tuple[tuple[int, ...], int]:
    """Outputs of this shape have so many classes at each of these places."""
    places, classes = shape[:-1], shape[-1]
    if len(shape) == 1 or (answers is not None and answers.shape == shape):
        places, classes = shape, 1
    if answers is not None and answers.shape != places:
        raise InputError(
            f"The answers from the task's inputs have the shape {answers.shape}, which does "
            f"not fit outputs of shape {shape}. Give a class for each row of logits."
        )
    return places, classes


def _checked_mask(given: Any, places: tuple[int, ...]) -> Bool[np.ndarray, "..."]:
    mask = np.asarray(given)
    if mask.dtype != bool or not mask.any() or mask.shape != places[len(places) - mask.ndim :]:
        raise InputError(f"A task's scored returns booleans of shape {places}, some of them true.")
    return np.broadcast_to(mask, places)


def _sample(count: int, most: int) -> Int[np.ndarray, "kept"]:
    """The same for every network, and in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))
