"""Where each head looks on one state."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from repuniv_jax.study import InputError, Params, Results, canvas
from repuniv_jax.subleq._analysis.states import ROLES, role_positions
from repuniv_jax.subleq._computer.assembler import Program
from repuniv_jax.subleq._computer.interpreter import is_halted
from repuniv_jax.subleq._computer.programs import built_in_program
from repuniv_jax.subleq._report.statistics import LEAST_ATTENTION_NAMED
from repuniv_jax.subleq._task import SubleqTask


def attention_on_state(
    network: Results | tuple[SubleqTask, Params], state: Any = "add", run: str | int = 0
) -> Figure:
    """Draw each head's attention on one machine state.

    There is a row for each layer and a panel for each head. A title names the strongest link
    between two positions that have a meaning.

    Args:
        network: A sweep's results, or a task and its weights, as from `constructed_network`.
        state: The pc and the cells, a `Program`, or the name of a built-in program.
        run: Which run of the results.
    """
    task, params = (
        network if isinstance(network, tuple) else (network.task(run), network.params(run))
    )
    if not isinstance(task, SubleqTask):
        raise InputError("This figure is of a SUBLEQ network. Give a sweep with task=subleq.")
    if isinstance(state, str):
        state = built_in_program(state, task.machine)
    state = np.asarray(state.state if isinstance(state, Program) else state)
    _, cache = task.run_with_cache(params, state[None])
    height = 0.9 + task.n_layers * min(3, 7.4 / task.n_heads + 0.4)
    figure, panels = canvas(
        task.n_layers, task.n_heads, height, sharex=True, sharey=True, squeeze=False
    )
    roles = _roles(task, state)
    for (layer, head), axes in np.ndenumerate(panels):
        pattern = cache[f"blocks.{layer}.attn.hook_pattern"][0, head]
        image = axes.imshow(pattern, vmin=0, vmax=1, cmap="Blues")
        axes.set_title(
            f"{layer}.{head}\n{_strongest_link(np.asarray(pattern), roles)}", size="small"
        )
        axes.tick_params(labelsize="x-small")
    places = ", ".join(f"{name} at {position}" for name, position in roles.items())
    figure.suptitle(
        f"Attention by layer.head. Positions: {places}", x=0.01, ha="left", size="medium"
    )
    figure.supxlabel("to position", size="medium")
    figure.supylabel("from position", size="medium")
    figure.colorbar(image, ax=panels, label="attention", shrink=0.6)
    return figure


def _roles(task: SubleqTask, state: np.ndarray) -> dict[str, int]:
    """The positions that have a meaning in this state."""
    if task.instruction == "reverse" or is_halted(task.machine, jnp.asarray(state)):
        return {"pc": 0}
    positions = role_positions(task.machine, jnp.asarray(state[None]))[0]
    return dict(zip(ROLES, positions.tolist(), strict=True))


def _strongest_link(pattern: np.ndarray, roles: dict[str, int]) -> str:
    links = {
        f"{source} to {target}": pattern[roles[source], roles[target]]
        for source, target in itertools.permutations(roles, 2)
        if roles[source] != roles[target]
    }
    strongest = max(links, key=links.__getitem__, default="")
    return strongest if links.get(strongest, 0) >= LEAST_ATTENTION_NAMED else ""
