"""A SUBLEQ computer, built by hand in the weights of the transformer that is also trained.

Position 0 holds the pc and does the thinking. Other positions run the same weights on
meaningless inputs, but their results are bounded and only ever meet a closed gate.
"""

import dataclasses

import jax
import numpy as np

from repuniv_jax.study import InputError, Params
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.gadgets import BlockBuilder, Margins, plus, scaled
from repuniv_jax.subleq._model.transformer import Transformer
from repuniv_jax.subleq._settings import SubleqSettings

SLOTS = (
    *("value", "position", "position_sq", "one", "is_pc"),  # written by the embeddings
    *("a", "b", "c"),  # block 0
    *("mem_a", "mem_b", "overflow", "is_positive"),  # block 1
    *("target", "change", "is_target"),  # block 2
)
_MINIMUM = {"n_layers": 4, "d_model": len(SLOTS), "n_heads": 3, "d_head": 2, "d_mlp": 5}
_MOST_BITS_FOR_LOGITS = 11  # beyond this, 2 v x - v^2 is no longer exact in float32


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
    model, states = Transformer(task, outputs=outputs), np.zeros((1, machine.positions), np.int32)
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), states))
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes["params"])
    _embed(machine, params)
    stages = (_fetch_instruction, _subtract, _find_target, _write)
    for layer, stage in enumerate(stages):
        stage(machine, BlockBuilder(params[f"block{layer}"], SLOTS, task.d_head, margins))
    return params


def _embed(machine: Machine, params: Params) -> None:
    values, i = np.arange(machine.lowest, machine.highest + 1), np.arange(machine.positions)
    params["W_E"][:, SLOTS.index("value")] = values
    for slot, column in {"position": i, "position_sq": i**2, "one": 1, "is_pc": i == 0}.items():
        params["W_pos"][:, SLOTS.index(slot)] = column
    if params["W_U"].shape[1] == 1:  # read out by rounding
        params["W_U"][SLOTS.index("value")] = 1
    else:  # 2 v x - v^2 = x^2 - (x - v)^2 is largest at v = x
        params["W_U"][SLOTS.index("value")], params["b_U"][:] = 2 * values, -(values**2)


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
