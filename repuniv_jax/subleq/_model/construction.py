"""A SUBLEQ computer, built by hand in the weights of the transformer that is also trained.

Position 0 holds the pc and does the thinking. Other positions run the same weights on
meaningless inputs, but their results are bounded and only ever meet a closed gate.

Every value that matters is an integer below 2^24, which float32 adds and multiplies exactly. With
narrower `Margins` than the default, attention leaks a little.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from repuniv_jax.study import InputError, Params, ratio
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.transformer import Transformer
from repuniv_jax.subleq._settings import SubleqSettings

Sum = Mapping[str, float]
"""A linear function of named residual slots, such as `{"a": 1, "one": 1}`."""

SLOTS = (
    *("value", "position", "position_sq", "one", "is_pc"),  # written by the embeddings
    *("a", "b", "c"),  # block 0
    *("mem_a", "mem_b", "overflow", "is_positive"),  # block 1
    *("target", "change", "is_target"),  # block 2
)
_MINIMUM = {"n_layers": 4, "d_model": len(SLOTS), "n_heads": 3, "d_head": 2, "d_mlp": 5}
_MOST_BITS_FOR_LOGITS = 11  # beyond this, 2 v x - v^2 is no longer exact in float32
_FLAGS = ("one", "is_pc", "is_positive", "is_target")


class Margins(NamedTuple):
    # exp(-128) is 0 in float32, so a lead of 128 in the scores makes attention exactly one-hot.
    sharpness: int = 128
    gate: int = 2**18  # larger than any value that passes through a gate


class BlockBuilder:
    """Fills one block's zeroed weights, handing out its heads and neurons in turn.

    Each of its parts says why it is exact.
    """

    def __init__(self, weights: Params, d_head: int, margins: Margins) -> None:
        self._weights, self._d_head = weights, d_head
        self._sharpness, self._gate = margins
        self._heads = self._neurons = 0

    def fetch(self, target: Sum, into: str) -> None:
        """At position 0, copy the value at the position `target`.

        The key (-i^2, 2i) against the query (1, t) scores t^2 - (i - t)^2 at position i. The
        first term is the same everywhere, so position t leads all others by at least 1.
        Other positions aim far past the end, so that they read nothing of meaning.
        """
        aim = plus(target, {"one": self._gate, "is_pc": -self._gate})
        query = [{"one": self._sharpness}, scaled(aim, self._sharpness)]
        self._head(query, [{"position_sq": -1}, {"position": 2}], {into: {"value": 1}})

    def broadcast(self, copies: Mapping[str, Sum]) -> None:
        """Copy sums from position 0 to every position. Only it has a key that is not zero."""
        self._head([{"one": self._sharpness}], [{"is_pc": 1}], copies)

    def ramp(self, x: Sum, into: Sum) -> None:
        """One neuron: add relu(x) to slots, with the given weights."""
        self._weights["W_in"][:, self._neurons] = self._vector(x)
        self._weights["W_out"][self._neurons] = self._vector(into)
        self._neurons += 1

    def is_positive(self, x: Sum, into: str) -> None:
        """For an integer x, relu(x) - relu(x - 1) is 1 if x > 0, and else 0."""
        self.ramp(x, {into: 1})
        self.ramp(plus(x, {"one": -1}), {into: -1})

    def is_zero(self, x: Sum, into: str) -> None:
        """The second difference of a ramp is 1 at its corner, and 0 at every other integer."""
        for shift, weight in ((1, 1), (0, -2), (-1, 1)):
            self.ramp(plus(x, {"one": shift}), {into: weight})

    def add_if(self, condition: Sum, x: Sum, into: str) -> None:
        """Add x where the condition is 1, and nothing where it is at most 0.

        With h = gate (condition - 1), relu(x + h) - relu(-x + h) is x when h is 0, and
        both ramps are off when h is -gate or less.
        """
        shut = scaled(plus(condition, {"one": -1}), self._gate)
        for sign in (1, -1):
            self.ramp(plus(scaled(x, sign), shut), {into: sign})

    def _head(self, query: Sequence[Sum], key: Sequence[Sum], copies: Mapping[str, Sum]) -> None:
        first, weights = self._heads * self._d_head, self._weights
        for column, (q, k) in enumerate(zip(query, key, strict=True), start=first):
            weights["W_Q"][:, column] = self._vector(q) * self._d_head**0.5  # undoes the scaling
            weights["W_K"][:, column] = self._vector(k)
        for column, (into, source) in enumerate(copies.items(), start=first):
            weights["W_V"][:, column] = self._vector(source)
            weights["W_O"][column] = self._vector({into: 1})
        self._heads += 1

    def _vector(self, x: Sum) -> Float[np.ndarray, "d_model"]:
        vector = np.zeros(len(self._weights["W_in"]))
        vector[[SLOTS.index(slot) for slot in x]] = list(x.values())
        return vector


def plus(x: Sum, y: Sum) -> Sum:
    return {slot: x.get(slot, 0) + y.get(slot, 0) for slot in {*x, *y}}


def scaled(x: Sum, factor: float) -> Sum:
    return {slot: factor * weight for slot, weight in x.items()}


def native_shape(machine: Machine) -> dict:
    plain = dataclasses.replace(machine, instruction="subleq")
    return {"machine": plain, "d_model": 32, "n_layers": 4, "n_heads": 8, "d_mlp": 64}


def can_construct(task: SubleqSettings) -> bool:
    is_plain = (task.instruction, task.norm, task.activation) == ("subleq", "none", "relu")
    return is_plain and all(getattr(task, name) >= least for name, least in _MINIMUM.items())


def construct(task: SubleqSettings) -> Params:
    """Exact weights in the shape of `task`. Spare width, heads and blocks stay zero."""
    return _construct(task, Margins())


def construct_for_training(task: SubleqSettings, margins: Margins | None = None) -> Params:
    if task.machine.bits > _MOST_BITS_FOR_LOGITS:
        raise InputError(
            f"beyond {_MOST_BITS_FOR_LOGITS} bits the hand-built network has no logits to train. "
            "Give a smaller machine."
        )
    return _construct(task, margins or Margins())


def _construct(task: SubleqSettings, margins: Margins) -> Params:
    if not can_construct(task):
        sizes = ", ".join(f"{name} {least}" for name, least in _MINIMUM.items())
        raise InputError(
            "The hand-built network needs instruction=subleq, norm=none, activation=relu, and at "
            f"least {sizes}."
        )
    machine = task.machine
    outputs = machine.values if machine.bits <= _MOST_BITS_FOR_LOGITS else 1
    model = Transformer(task, outputs=outputs)
    states = np.zeros((1, machine.positions), np.int32)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), states))
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes["params"])
    _embed(machine, params)
    stages = (_fetch_instruction, _subtract, _find_target, _write)
    for layer, stage in enumerate(stages):
        stage(machine, BlockBuilder(params[f"block{layer}"], task.d_head, margins))
    return params


def _embed(machine: Machine, params: Params) -> None:
    values, i = np.arange(machine.lowest, machine.highest + 1), np.arange(machine.positions)
    params["W_E"][:, SLOTS.index("value")] = values
    for slot, column in {"position": i, "position_sq": i**2, "one": 1, "is_pc": i == 0}.items():
        params["W_pos"][:, SLOTS.index(slot)] = column
    if params["W_U"].shape[1] == 1:  # read out by rounding
        params["W_U"][SLOTS.index("value")] = 1
    else:  # 2 v x - v^2 = x^2 - (x - v)^2 is largest at v = x
        params["W_U"][SLOTS.index("value")] = 2 * values
        params["b_U"][:] = -(values**2)


def _fetch_instruction(_: Machine, block: BlockBuilder) -> None:
    """Cell k sits at position k + 1, so the instruction is at pc + 1, pc + 2 and pc + 3."""
    for offset, operand in enumerate("abc", start=1):
        block.fetch({"value": 1, "one": offset}, into=operand)


def _subtract(machine: Machine, block: BlockBuilder) -> None:
    """Saturation keeps the sign, so the branch can be decided on the exact difference."""
    block.fetch({"a": 1, "one": 1}, into="mem_a")
    block.fetch({"b": 1, "one": 1}, into="mem_b")
    difference = {"mem_b": 1, "mem_a": -1}
    block.ramp(plus(difference, {"one": -machine.highest}), {"overflow": 1})
    block.ramp(plus(scaled(difference, -1), {"one": machine.lowest}), {"overflow": -1})
    block.is_positive(difference, into="is_positive")


def _find_target(_: Machine, block: BlockBuilder) -> None:
    """The saturated result is mem_b - mem_a - overflow, so cell b changes by the last two."""
    block.broadcast({"target": {"b": 1, "one": 1}, "change": {"mem_a": -1, "overflow": -1}})
    block.is_zero({"position": 1, "target": -1}, into="is_target")


def _write(_: Machine, block: BlockBuilder) -> None:
    """Change cell b. At position 0, go to c unless the result was positive, and else add 3."""
    block.add_if({"is_target": 1}, {"change": 1}, into="value")
    block.add_if({"is_pc": 1, "is_positive": -1}, {"c": 1, "value": -1}, into="value")
    block.ramp({"is_pc": 2, "is_positive": 1, "one": -2}, {"value": 3})


def construct_rescaled(task: SubleqSettings) -> Params:
    """The same circuit, at a scale at which it can be trained.

    Its usual weights reach 1e8, where an optimiser's steps either change nothing or swamp the small
    ones. Here the margins are no wider than the machine needs. Every other change is one of units,
    which leaves the network's answers as they are.
    """
    machine = task.machine
    # A head leaks exp(-sharpness) of a value, and a gate multiplies that by the range again.
    margins = Margins(sharpness=2 * machine.bits + 4, gate=2 * machine.values)
    params = construct_for_training(task, margins)
    units = _units(task)
    params["W_E"] /= units
    params["W_pos"] /= units
    params["W_U"] *= units[:, None]
    for layer in range(task.n_layers):
        block = params[f"block{layer}"]
        for reader in ("W_Q", "W_K", "W_V", "W_in"):
            block[reader] *= units[:, None]
        for writer in ("W_O", "W_out"):
            block[writer] /= units
        _balance(block["W_Q"], block["W_K"])
        _balance(block["W_V"], block["W_O"].T)
        _balance(block["W_in"], block["W_out"].T)
    return params


def _units(task: SubleqSettings) -> Float[np.ndarray, "d_model"]:
    """The largest size of each coordinate of the residual stream."""
    cells = task.machine.cells
    special = dict.fromkeys(_FLAGS, 1) | {"position": cells, "position_sq": cells**2}
    units = np.ones(task.d_model, np.float32)
    units[: len(SLOTS)] = [special.get(slot, -task.machine.lowest) for slot in SLOTS]
    return units


def _balance(first: Float[np.ndarray, "d_model k"], second: Float[np.ndarray, "d_model k"]) -> None:
    """In place, give equal norms to columns of which only the product matters."""
    factor = np.sqrt(ratio(np.linalg.norm(second, axis=0), np.linalg.norm(first, axis=0)))
    first *= factor
    second[:] = ratio(second, factor)
