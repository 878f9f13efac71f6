"""Putting the same held-out inputs through networks, and keeping what is to be compared."""

import hashlib
import inspect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy import special

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.networks import Cache, run_hooked
from repuniv_jax._core.numerics import ratio
from repuniv_jax._core.task import Params
from repuniv_jax._device.mapping import RunMapper, compute

Outputs = Float[np.ndarray, "scored classes"]
Layer = Float[np.ndarray, "rows units"]
"""A layer's neurons or heads. The two halves of its rows come from different inputs."""

_INPUTS, _FEWEST_INPUTS = 2048, 32
_MOST_NUMBERS_IN_A_PASS, _NUMBERS_KEPT = 2**25, 2**17
_ROWS, _ROWS_OF_A_PATTERN, _MOST_UNITS = 1024, 2**15, 2048
_MOST_COLUMNS, _REDRAWS_OF_A_COLUMN = 64, 128
_INPUTS_TO_FIND_A_SYMMETRY = 128


class Network(NamedTuple):
    task: Any
    params: Params


def can_compare(task: Any) -> bool:
    """Whether it has `inputs(key, count)` and `forward(params, x, hook)`."""
    try:
        inspect.signature(task.inputs).bind("key", "count")
        inspect.signature(task.forward).bind("params", "x", "hook")
    except (AttributeError, TypeError):
        return False
    return True


def has_symmetries(task: Any) -> bool:
    return hasattr(task, "symmetries") or hasattr(task, "best_symmetry")


@dataclass(frozen=True, eq=False)
class Probe:
    """The inputs, and which of a network's outputs on them count."""

    x: np.ndarray
    scored: Int[np.ndarray, "scored"]  # among the outputs, once they are laid out in rows
    input_of_row: Int[np.ndarray, "scored"]
    classes: int  # the length of such a row
    answers: np.ndarray | None  # for each scored row

    @classmethod
    def of(cls, network: Network) -> "Probe":
        x, answers = _inputs(network)
        shape = jax.eval_shape(lambda: _forward(*network, x)[0]).shape
        if shape[:1] != x.shape[:1]:
            raise InputError("A task's forward returns one array, with a row for each input.")
        is_one_number = len(shape) == 1 or (answers is not None and answers.shape == shape)
        places = shape if is_one_number else shape[:-1]
        if answers is not None and answers.shape != places:
            raise InputError(
                f"The answers from the task's inputs have the shape {answers.shape}, which does "
                f"not fit outputs of shape {shape}. Give a class for each row of logits."
            )
        classes = 1 if is_one_number else shape[-1]
        scored = np.flatnonzero(_is_scored(network.task, x, places))
        scored = scored[_sample(len(scored), max(_ROWS, _NUMBERS_KEPT // classes))]
        answers = None if answers is None else answers.ravel()[scored]
        return cls(x, scored, scored // math.prod(places[1:]), classes, answers)

    @property
    def digest(self) -> str:
        """Networks can be compared if their probes have the same one."""
        arrays = [x for x in (self.x, self.scored, self.classes, self.answers) if x is not None]
        return hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in arrays)).hexdigest()

    @property
    def has_logits(self) -> bool:
        return self.answers is None or self.answers.dtype.kind in "biu"

    @property
    def columns(self) -> list[np.ndarray]:
        """The places along the inputs' second axis. Of very many, neighbours go together."""
        count = self.x.shape[1] if self.x.ndim > 1 else 1
        return np.array_split(np.arange(count), min(count, _MOST_COLUMNS))

    def respond(
        self, network: Network, x: np.ndarray | None = None
    ) -> tuple[Outputs, dict[str, Layer]]:
        """The scored outputs, as probabilities if they are logits, and the layers by name."""
        outputs, cache = compute(_forward, *network, self.x if x is None else x)
        layers = {name: _as_layer(name, activation) for name, activation in cache.items()}
        layers = {name: layer for name, layer in layers.items() if layer.shape[1] <= _MOST_UNITS}
        return self._scored(outputs), layers

    def outputs(self, network: Network, x: np.ndarray) -> Outputs:
        return self._scored(compute(_forward, *network, x)[0])

    def mistakes(self, outputs: Outputs) -> Bool[np.ndarray, "scored"] | None:
        if self.answers is None or not self.has_logits:
            return None
        if self.classes == 1:
            return (outputs[:, 0] > 0.5) != (self.answers > 0)
        return outputs.argmax(axis=1) != self.answers

    def shuffled(self) -> np.ndarray:
        """Inputs in which each column comes from another example."""
        random, x = np.random.default_rng(0), self.x.copy()
        for column in np.moveaxis(x, 1, 0) if x.ndim > 1 else [x]:
            random.shuffle(column)
        return x

    def reliance(self, network: Network, outputs: Outputs) -> Float[np.ndarray, "columns"]:
        """Each column's share in how much the outputs change when it alone is redrawn."""
        columns, count = self.columns, len(self.x)
        if len(columns) == 1:
            return np.ones(1)
        other, changes, tries = np.roll(self.x, 1, axis=0), *np.zeros((2, len(columns)))
        for turn in range(math.ceil(len(columns) * _REDRAWS_OF_A_COLUMN / count)):
            redrawn, x = (np.arange(count) + turn) % len(columns), self.x.copy()
            for number, places in enumerate(columns):
                cells = np.ix_(redrawn == number, places)
                x[cells] = other[cells]
            change = np.square(self.outputs(network, x) - outputs).sum(axis=1)
            changes += np.bincount(redrawn[self.input_of_row], change, len(columns))
            tries += np.bincount(redrawn, minlength=len(columns))
        means = ratio(changes, tries)
        return means / means.sum()

    def _scored(self, outputs: np.ndarray) -> Outputs:
        rows = np.asarray(outputs.reshape(-1, self.classes)[self.scored], np.float32)
        if not self.has_logits:
            return rows
        return special.expit(rows) if self.classes == 1 else special.softmax(rows, axis=1)


def corresponding_inputs(
    first: Network, others: Sequence[Network], x: np.ndarray, each_run: RunMapper
) -> Iterator[np.ndarray]:
    """For each of the others, `x` under the symmetry at which it is most like the first."""
    for task, alike in itertools.groupby(others, lambda network: network.task):
        stack = jax.tree.map(lambda *each: np.stack(each), *(network.params for network in alike))
        tasks, shared = (first.task, task), (first.params, x)
        yield from each_run("finding symmetries", _best_symmetry, tasks, stack, shared=shared)


def untrained(task: Any, number: int) -> Network:
    return Network(task, compute(_fresh_weights, task, np.uint32(number)))


def program_text(network: Network, x: np.ndarray) -> str:
    """Tasks with the same text differ only in how they train, so one can stand for both."""
    return jax.jit(_forward, static_argnums=0).lower(*network, x).as_text()


def _forward(task: Any, params: Params, x: Array | np.ndarray) -> tuple[Array, Cache]:
    outputs, cache = run_hooked(lambda hook: task.forward(params, x, hook))
    if any(np.shape(activation)[:1] != x.shape[:1] for activation in cache.values()):
        raise InputError("Hand the hook only activations that have a row for each input.")
    return outputs, cache


def _fresh_weights(task: Any, number: Int[Array, ""]) -> Params:
    return task.init(*jax.random.split(jax.random.key(number)))[0]


def _best_symmetry(tasks: tuple[Any, Any], second: Params, first: Params, x: Array) -> Array:
    if hasattr(tasks[0], "best_symmetry"):
        return tasks[0].best_symmetry(first, tasks[1], second, x)
    ours = _forward(tasks[0], first, x[:_INPUTS_TO_FIND_A_SYMMETRY])[1]

    def likeness(moved: Array) -> Array:
        theirs = _forward(tasks[1], second, moved[:_INPUTS_TO_FIND_A_SYMMETRY])[1]
        shared = sorted(ours.keys() & theirs.keys())
        return sum((jnp.vdot(_gram(ours[k]), _gram(theirs[k])) for k in shared), jnp.zeros(()))

    candidates = jnp.concatenate([x[None], jnp.asarray(tasks[0].symmetries(x))])
    return candidates[jax.lax.map(likeness, candidates).argmax()]


def _gram(activation: Array) -> Float[Array, "inputs inputs"]:
    rows = activation.reshape(len(activation), -1)
    rows -= rows.mean(axis=0, keepdims=True)
    return ratio(rows @ rows.T, jnp.linalg.norm(rows @ rows.T))


def _inputs(network: Network) -> tuple[np.ndarray, np.ndarray | None]:
    """As many as one forward pass can hold."""
    given = network.task.inputs(jax.random.key(0), _INPUTS)
    x, answers = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    if not hasattr(x, "shape") or x.ndim == 0 or len(x) < 2:
        raise InputError(
            "A task's inputs returns one array with a row for each input, or that array and the "
            "right answers."
        )
    x = np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype))
    of_two = jax.eval_shape(lambda: _forward(*network, x[:2]))
    count = max(_FEWEST_INPUTS, 2 * _MOST_NUMBERS_IN_A_PASS // _size(of_two))
    return x[:count], None if answers is None else np.asarray(answers)[:count]


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _is_scored(task: Any, x: np.ndarray, places: tuple[int, ...]) -> Bool[np.ndarray, "..."]:
    mask = np.asarray(task.scored(x) if hasattr(task, "scored") else True)
    if mask.dtype != bool or not mask.any() or mask.shape != places[len(places) - mask.ndim :]:
        raise InputError(f"A task's scored returns booleans of shape {places}, some of them true.")
    return np.broadcast_to(mask, places)


def _as_layer(name: str, activation: np.ndarray) -> Layer:
    """The last axis has the units, but an attention pattern has its heads on the second."""
    is_pattern = name.endswith("pattern") and activation.ndim == 4
    if is_pattern:
        # Any two heads share what the mask lets them see, so only the rest can tell them apart.
        is_visible = (activation != 0).any(axis=(0, 1))
        even = ratio(is_visible, is_visible.sum(axis=-1, keepdims=True)).astype(np.float32)
        activation = np.moveaxis(activation - even, 1, -1)
    rows = activation.reshape(-1, activation.shape[-1] if activation.ndim > 1 else 1)
    kept = _sample(len(rows), _ROWS_OF_A_PATTERN if is_pattern else _ROWS)  # whatever the width
    return np.asarray(rows[kept], np.float32)


def _sample(count: int, most: int) -> Int[np.ndarray, "kept"]:
    """The same for every network, and in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))
