"""Where each head looks on one state."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from repuniv_jax.study import InputError, Params, Results, canvas
from repuniv_jax.subleq._computer.assembler import Program
from repuniv_jax.subleq._computer.interpreter import is_halted
from repuniv_jax.subleq._computer.programs import built_in_program
from repuniv_jax.subleq._task import SubleqTask


def attention_on_state(
    network: Results | tuple[SubleqTask, Params], state: Any = "add", run: str | int = 0
) -> Figure:
    """Draw each head's attention on one machine state.

    Args:
        network: A sweep's results, or a task and its weights, as from `constructed_network`.
        state: The pc and the cells, a `Program`, or the name of a built-in program.
        run: Which run of the results.

    Returns:
        The figure, with a row for each layer and a panel for each head.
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
    height = 0.9 + task.n_layers * min(3, 7.6 / task.n_heads + 0.3)
    figure, panels = canvas(
        task.n_layers, task.n_heads, height, sharex=True, sharey=True, squeeze=False
    )
    roles = _roles(task, state)
    for (layer, head), axes in np.ndenumerate(panels):
        pattern = cache[f"blocks.{layer}.attn.hook_pattern"][0, head]
        image = axes.imshow(pattern, vmin=0, vmax=1, cmap="Blues")
        axes.set_title(f"layer {layer}, head {head}", size=8)
        axes.set_xticks(list(roles), list(roles.values()), rotation=90, fontsize=6)
        axes.set_yticks(list(roles), list(roles.values()), fontsize=6)
    figure.supxlabel("looks at", size=10)
    figure.supylabel("from", size=10)
    figure.colorbar(image, ax=panels, label="attention", shrink=0.6)
    return figure


def _roles(task: SubleqTask, state: np.ndarray) -> dict[int, str]:
    """By position. The instruction's three cells are named once, in the middle."""
    if task.instruction == "reverse" or is_halted(task.machine, jnp.asarray(state)):
        return {0: "pc"}
    pc = int(state[0])
    a, b = state[pc + 1 : pc + 3].tolist()
    roles = {0: "pc"}
    for position, name in ((pc + 2, "a b c"), (a + 1, "mem[a]"), (b + 1, "mem[b]")):
        roles[position] = f"{roles[position]}, {name}" if position in roles else name
    return roles
