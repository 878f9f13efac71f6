"""The held-out inputs that all networks get, and their outputs on versions of them."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax._core import batches
from repuniv_jax._core.batches import Batch, Sources
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.networks import Replacements
from repuniv_jax._core.numerics import take
from repuniv_jax._core.task import Params
from repuniv_jax._device.cores import in_threads
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.columns import Columns, named_columns, usual_columns
from repuniv_jax._similarity.meaning import meaning_of
from repuniv_jax._similarity.networks import Model, Networks, respond, trace

Result = TypeVar("Result")

PAIR = "run", "other_run"
NO_LAYER, THE_INPUT = -2, -1
BLEND = 2 / 3, 2 / 3, -1 / 3
"""These sum to 1 and so do their squares, so a blend has the layer's own mean and covariance."""
MOST_INPUTS = 2048
WORK_OF_A_PASS = 2**32
"""What one network may spend on all the inputs. It is about 2,000 tokens of GPT-2."""

_FEWEST_INPUTS, _FEWEST_AT_ONCE = 64, 8
_MOST_NUMBERS_AT_ONCE = 2**25
_FEWEST_ROWS = 1024
_NUMBERS_KEPT, _MOST_NUMBERS_KEPT = 2**17, 2**24
_MOST_CLASSES_WATCHED = 1024
_MOST_OUTPUT_GROUPS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Probe:
    """A batch of inputs. The outputs for each have one or more *places*, each a row of classes.

    Attributes:
        answers: The right class at each place, if it is known.
        folds: If there are several, each score is also found without each fold of the inputs.
        work: What one input costs the costliest network.
        at_once: How many inputs the largest network can hold in one pass.
    """

    x: Batch
    is_scored: Bool[np.ndarray, "inputs *places"]
    classes: int
    has_logits: bool
    answers: np.ndarray | None
    columns: Columns
    folds: int = 1
    work: float = 1
    at_once: int = _MOST_NUMBERS_AT_ONCE

    @classmethod
    def of(
        cls,
        model: Model,
        params: Params,
        x: Batch,
        answers: Any = None,
        *,
        scored: Callable[[Batch], Any] | None = None,
        columns: Callable[[Batch], Mapping[str, Any] | None] | None = None,
    ) -> "Probe":
        """`scored` and `columns` are as a task has them."""
        x = batches.as_batch(x, "The inputs")
        meaning = meaning_of(trace(model, params, x).outputs.shape, answers)
        is_scored, is_real = meaning.has_answer, _real_positions(x)
        if scored:
            is_scored = is_scored & _checked_mask(scored(x), is_scored.shape)
        elif is_real is not None and is_real.shape == is_scored.shape:
            is_scored = is_scored & is_real
        if not is_scored.any():
            raise InputError("No output is scored, so there is nothing to compare. Check the mask.")
        masks = None
        if columns:
            masks = columns(x)
        pieces = usual_columns(x) if masks is None else named_columns(x, masks)
        return cls(x, is_scored, meaning.classes, meaning.has_logits, meaning.answers, pieces)

    def __len__(self) -> int:
        return len(self.is_scored)

    def part(self, inputs: slice | np.ndarray) -> "Probe":
        x, is_scored, answers = take((self.x, self.is_scored, self.answers), inputs)
        columns = {name: entries[inputs] for name, entries in self.columns.items()}
        return dataclasses.replace(self, x=x, is_scored=is_scored, answers=answers, columns=columns)

    def first(self, count: float) -> "Probe":
        if count >= len(self):
            return self
        return self.part(slice(int(count)))

    def affordable(self, model: Model, params: Params) -> "Probe":
        """As many of the inputs as this network has the time and the memory for."""
        shapes = trace(model, params, self.x)
        numbers = sum(leaf.size for leaf in (shapes.outputs, *shapes.compared.values()))
        at_once = max(_FEWEST_AT_ONCE, _MOST_NUMBERS_AT_ONCE * len(self) // numbers)
        known = dataclasses.replace(
            self, work=max(self.work, shapes.work), at_once=min(self.at_once, at_once)
        )
        count = max(_FEWEST_INPUTS, min(at_once, WORK_OF_A_PASS / known.work))
        if self.places > 1:  # each input then gives several rows
            count = min(count, _FEWEST_ROWS)
        has_scores = self.is_scored.reshape(len(self), -1).any(axis=1)
        if not has_scores.all():
            known = known.part(np.flatnonzero(has_scores))
        return known.first(count)

    @property
    def digest(self) -> str:
        """Networks can be compared if their probes have the same one."""
        parts = self.x, self.is_scored, self.classes, self.has_logits, self.answers
        arrays = map(np.asarray, [*jax.tree.leaves(parts), *self.columns.values()])
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def places(self) -> int:
        return self.is_scored[0].size

    @property
    def is_real(self) -> Bool[np.ndarray, "inputs positions"] | None:
        return _real_positions(self.x)

    @functools.cached_property
    def rows(self) -> Int[np.ndarray, "rows"]:
        """A sample of the scored places, which are counted on through all inputs."""
        numbers = np.clip(_FEWEST_ROWS * self.classes, _NUMBERS_KEPT, _MOST_NUMBERS_KEPT)
        scored = np.flatnonzero(self.is_scored)
        return scored[sample(len(scored), numbers // self.classes)]

    @property
    def watched(self) -> Int[np.ndarray, "some_classes"]:
        """The classes whose logits stand for all, which matters for a vocabulary."""
        return sample(self.classes, _MOST_CLASSES_WATCHED)

    @property
    def output_groups(self) -> Int[np.ndarray, "places some_classes"]:
        """A number for each output, so that a difference in a few of them is not averaged away."""
        classes = len(self.watched)
        place, own_class = np.indices((self.places, classes))
        if self.places > 1:
            return place * min(self.places, _MOST_OUTPUT_GROUPS) // self.places
        return own_class * min(classes, _MOST_OUTPUT_GROUPS) // classes

    @property
    def passes(self) -> list[Int[np.ndarray, "some"]]:
        """The inputs that go through a network together."""
        return np.array_split(np.arange(len(self)), math.ceil(len(self) / self.at_once))

    def without_folds(self, rows: Int[np.ndarray, "rows"]) -> list[Bool[np.ndarray, "rows"]]:
        """For each fold, which of some scored places remain without it."""
        if self.folds == 1:
            return []
        fold_of_row = rows // self.places * self.folds // len(self)
        return [fold_of_row != fold for fold in range(self.folds)]


def by_fold(question: str, matrices: Sequence[np.ndarray], *axes: str) -> dict[str, tuple]:
    """The variable that holds a similarity without each fold of the inputs, if there are folds."""
    if not len(matrices):
        return {}
    return {f"without_fold_same_{question}": (("fold", *PAIR, *axes), np.array(matrices))}


def outputs_of(
    networks: Networks,
    probe: Probe,
    each_run: RunMapper,
    sources: Sources | None = None,
    blended: int = NO_LAYER,
) -> Float[np.ndarray, "runs rows classes"]:
    """The outputs on recombined inputs, with a blend in one layer. One program serves all such."""
    if sources is None:
        sources = batches.unmoved(probe.x)
    starts = [inputs[0] * probe.places for inputs in probe.passes]
    by_pass = np.split(probe.rows, np.searchsorted(probe.rows, starts[1:]))
    constant, found = (networks.model, probe.classes), []
    for inputs, start, rows in zip(probe.passes, starts, by_pass, strict=True):
        padded = np.resize(rows - start, max(map(len, by_pass)))  # so that all have one shape
        shared = probe.x, padded, _Change(sources[inputs], np.int32(blended))
        found.append(networks.map(each_run, _outputs, constant, shared=shared)[:, : len(rows)])
    return np.concatenate(found, axis=1)


def for_each_wave(
    function: Callable[[Networks], Result],
    stacks: Sequence[Networks],
    what: str,
    each_run: RunMapper,
) -> list[Result]:
    """It gets as many networks at a time as the device takes, with a line of progress."""
    waves = [wave for networks in stacks for wave in networks.in_waves(each_run.max_width)]
    done = np.cumsum([0, *(len(wave.names) for wave in waves)])

    def of_wave(number: int) -> Result:
        each_run.show(f"{what}, run {done[number] + 1} of {done[-1]}")
        return function(waves[number])

    return in_threads(of_wave, range(len(waves)), each_run.threads)


def for_each_network(
    function: Callable[[Networks], list[Result]],
    stacks: Sequence[Networks],
    what: str,
    each_run: RunMapper,
) -> list[Result]:
    """`for_each_wave`, where a wave gives a list with an entry for each of its networks."""
    return [own for found in for_each_wave(function, stacks, what, each_run) for own in found]


def sample(count: int, most: int) -> Int[np.ndarray, "kept"]:
    """The same for every network, and in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))


class _Change(NamedTuple):
    sources: Any
    blended: Any  # the number of a layer, `THE_INPUT` or `NO_LAYER`


def _outputs(
    constant: tuple[Model, int], params: Params, x: Batch, rows: Array, which: _Change
) -> Float[Array, "rows classes"]:
    model, classes = constant
    changed = functools.partial(_changed, list(trace(model, params, x).intervened))
    outputs, _ = respond(model.forward, params, x, changed, which)
    return outputs.reshape(-1, classes)[rows].astype(jnp.float32)


def _changed(layers: Sequence[str], x: Batch, which: _Change) -> tuple[Batch, Replacements]:
    def blend_if_chosen(number: int, activation: Array) -> Array:
        return _blended_if(which.blended == number, activation)

    leaves = []
    for leaf in batches.leaves_of(batches.recombined(x, which.sources)):
        if batches.is_blended(leaf):
            leaves.append(blend_if_chosen(THE_INPUT, leaf.array))
        else:
            leaves.append(leaf.array)
    blends = {name: functools.partial(blend_if_chosen, k) for k, name in enumerate(layers)}
    return jax.tree.unflatten(jax.tree.structure(x), leaves), blends


@jax.jit
def _blended_if(is_chosen: Array, activation: Array) -> Array:
    def blended(rows: Array) -> Any:
        return sum(share * jnp.roll(rows, k, axis=0) for k, share in enumerate(BLEND))

    return jax.lax.cond(is_chosen, blended, lambda rows: rows, activation)


def _real_positions(x: Batch) -> Bool[np.ndarray, "inputs positions"] | None:
    """Those that are no padding, by Hugging Face's name. Other masks may mean the opposite."""
    for leaf in batches.leaves_of(x):
        if leaf.name == "attention_mask" and leaf.array.ndim == 2:
            return leaf.array > 0
    return None


def _checked_mask(given: Any, places: tuple[int, ...]) -> Bool[np.ndarray, "..."]:
    mask = np.asarray(given)
    if mask.shape[-1:] == (1,) != places[-1:]:  # as for outputs that end in an axis of one
        mask = mask[..., 0]
    if mask.dtype != bool or not mask.any() or mask.shape != places[len(places) - mask.ndim :]:
        raise InputError(f"A task's scored returns booleans of shape {places}, some of them true.")
    return np.broadcast_to(mask, places)
