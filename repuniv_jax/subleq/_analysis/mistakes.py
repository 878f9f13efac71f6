"""The kinds of state on which a network may go wrong. A state can be of several."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from repuniv_jax.subleq._computer.interpreter import arithmetic, decode
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.network import Batch

STATE_KINDS = (
    *("aliased operands", "saturation", "overwritten code", "unaligned pc"),
    *("operand in the instruction", "result near zero", "none of these"),
)


def state_kinds(machine: Machine, states: Batch) -> Bool[Array, "batch state_kind"]:
    pc, a, b, _ = decode(states)
    computed = arithmetic(machine, states)
    kinds = [
        a == b,
        computed.exact != computed.result,
        b < machine.code_cells,
        pc % 3 != 0,
        ((pc <= a) & (a < pc + 3)) | ((pc <= b) & (b < pc + 3)),
        (a != b) & (jnp.abs(computed.result) <= 1),
    ]
    return jnp.stack([*kinds, ~jnp.any(jnp.stack(kinds), axis=0)], axis=1)
