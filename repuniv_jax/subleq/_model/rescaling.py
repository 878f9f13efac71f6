"""The hand-built circuit, at a scale at which it can be trained.

Its usual weights reach 1e8, where an optimiser's steps either change nothing or swamp the small
ones. Here the margins are no wider than the machine needs. Every other change is one of units,
which leaves the network's answers as they are.
"""

import numpy as np
from jaxtyping import Float

from repuniv_jax.study import Params, ratio
from repuniv_jax.subleq._model.construction import SLOTS, construct_for_training
from repuniv_jax.subleq._model.gadgets import Margins
from repuniv_jax.subleq._settings import SubleqSettings

_FLAGS = ("one", "is_pc", "is_positive", "is_target")


def construct_rescaled(task: SubleqSettings) -> Params:
    machine = task.machine
    # A head leaks exp(-sharpness) of a value, and a gate multiplies that by the range again.
    params = construct_for_training(
        task, Margins(sharpness=2 * machine.bits + 4, gate=2 * machine.values)
    )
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
