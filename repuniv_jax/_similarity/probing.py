"""The held-out inputs that all networks get, and their outputs on versions of them."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.networks import Replacements
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.columns import Columns, Sources, named_columns, unmoved, usual_columns
from repuniv_jax._similarity.networks import Model, Networks, respond, trace

PAIR = "run", "other_run"
NO_LAYER, THE_INPUT = -2, -1
BLEND = 2 / 3, 2 / 3, -1 / 3
"""These sum to 1 and so do their squares, so a blend has the layer's own mean and covariance."""

_FEWEST_INPUTS = 64
_MOST_NUMBERS_IN_A_PASS = 2**25
_FEWEST_ROWS = 1024
_NUMBERS_KEPT = 2**17
_MOST_OUTPUT_GROUPS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Probe:
    """A batch of inputs. The outputs for each have one or more *places*, each a row of classes."""

    x: np.ndarray
    is_scored: Bool[np.ndarray, "inputs *places"]
    classes: int
    answers: np.ndarray | None  # at each place
    columns: Columns

    @classmethod
    def of(
        cls,
        model: Model,
        params: Params,
        x: Any,
        answers: Any = None,
        *,
        scored: Callable[[np.ndarray], Any] | None = None,
        columns: Callable[[np.ndarray], Mapping[str, Any] | None] | None = None,
    ) -> "Probe":
        """`scored` and `columns` are as a task has them."""
        if not hasattr(x, "shape") or x.ndim == 0 or len(x) < 2:
            raise InputError(
                "A task's inputs returns one array with a row for each input, or that array and "
                "the right answers."
            )
        x = np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype))
        if answers is not None:
            answers = np.asarray(answers)
        places, classes = _places_and_classes(trace(model, params, x).outputs.shape, answers)
        is_scored = np.ones(places, bool)
        if scored:
            is_scored = _checked_mask(scored(x), places)
        masks = None
        if columns:
            masks = columns(x)
        if masks is None:
            return cls(x, is_scored, classes, answers, usual_columns(x))
        return cls(x, is_scored, classes, answers, named_columns(x, masks))

    def first(self, count: int) -> "Probe":
        columns = {name: entries[:count] for name, entries in self.columns.items()}
        answers = None if self.answers is None else self.answers[:count]
        return Probe(self.x[:count], self.is_scored[:count], self.classes, answers, columns)

    def affordable(self, model: Model, params: Params) -> "Probe":
        """As many of the inputs as one forward pass of this network can hold."""
        shapes = trace(model, params, self.x[:2])
        numbers = sum(leaf.size for leaf in (shapes.outputs, *shapes.compared.values()))
        count = max(_FEWEST_INPUTS, 2 * _MOST_NUMBERS_IN_A_PASS // numbers)
        if self.places > 1:  # each input then gives several rows
            count = min(count, _FEWEST_ROWS)
        return self.first(count)

    @property
    def digest(self) -> str:
        """Networks can be compared if their probes have the same one."""
        parts = self.x, self.is_scored, self.classes, self.answers, *self.columns.values()
        arrays = [np.asarray(part) for part in parts if part is not None]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def has_logits(self) -> bool:
        return self.answers is None or self.answers.dtype.kind in "biu"

    @property
    def places(self) -> int:
        return self.is_scored[0].size

    @functools.cached_property
    def rows(self) -> Int[np.ndarray, "rows"]:
        """A sample of the scored places, which are counted on through all inputs."""
        scored = np.flatnonzero(self.is_scored)
        return scored[sample(len(scored), max(_FEWEST_ROWS, _NUMBERS_KEPT // self.classes))]

    @property
    def output_groups(self) -> Int[np.ndarray, "places classes"]:
        """A number for each output, so that a difference in a few of them is not averaged away."""
        place, own_class = np.indices((self.places, self.classes))
        if self.places > 1:
            return place * min(self.places, _MOST_OUTPUT_GROUPS) // self.places
        return own_class * min(self.classes, _MOST_OUTPUT_GROUPS) // self.classes


def outputs_of(
    networks: Networks,
    probe: Probe,
    each_run: RunMapper,
    sources: Sources | None = None,
    blended: int = NO_LAYER,
) -> Float[np.ndarray, "runs rows classes"]:
    """The outputs on recombined inputs, with a blend in one layer. One program serves all such."""
    which = _Change(unmoved(probe.x) if sources is None else sources, np.int32(blended))
    constant = networks.model, probe.classes
    return each_run("", _outputs, constant, networks.params, shared=(probe.x, probe.rows, which))


def waves_of(stacks: Sequence[Networks], what: str, each_run: RunMapper) -> Iterator[Networks]:
    """As many networks at a time as the device takes, with a line of progress."""
    done, count = 0, sum(len(networks.names) for networks in stacks)
    for networks in stacks:
        for wave in networks.in_waves(each_run.max_width):
            each_run.show(f"{what}, run {done + 1} of {count}")
            done += len(wave.names)
            yield wave


def recombined(x: Array, sources: Array) -> Array:
    return x.ravel()[sources].reshape(-1, *x.shape[1:])


def sample(count: int, most: int) -> Int[np.ndarray, "kept"]:
    """The same for every network, and in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))


class _Change(NamedTuple):
    sources: Any
    blended: Any  # the number of a layer, `THE_INPUT` or `NO_LAYER`


def _outputs(
    constant: tuple[Model, int], params: Params, x: Array, rows: Array, which: _Change
) -> Float[Array, "rows classes"]:
    model, classes = constant
    changed = functools.partial(_changed, list(trace(model, params, x).intervened))
    outputs, _ = respond(model.forward, params, x, changed, which)
    return outputs.reshape(-1, classes)[rows].astype(jnp.float32)


def _changed(layers: Sequence[str], x: Array, which: _Change) -> tuple[Array, Replacements]:
    def blend_if_chosen(number: int, activation: Array) -> Array:
        blend = sum(share * jnp.roll(activation, k, axis=0) for k, share in enumerate(BLEND))
        return jnp.where(which.blended == number, blend, activation)

    x = recombined(x, which.sources)
    if jnp.issubdtype(x.dtype, jnp.floating):
        x = blend_if_chosen(THE_INPUT, x)
    return x, {name: functools.partial(blend_if_chosen, k) for k, name in enumerate(layers)}


def _places_and_classes(
    shape: tuple[int, ...], answers: np.ndarray | None
) -> tuple[tuple[int, ...], int]:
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
