"""What each head reads: its role in a network, and its attention on one state."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repuniv_jax.study import (
    Arm,
    Drawing,
    InputError,
    Params,
    Part,
    Question,
    Results,
    Table,
    canvas,
    label_ticks,
    literal,
    pick_successful,
)
from repuniv_jax.study._shared_reporting import heat_map, write_above
from repuniv_jax.subleq._analysis.states import ROLES, role_positions
from repuniv_jax.subleq._computer.assembler import Program
from repuniv_jax.subleq._computer.interpreter import is_halted
from repuniv_jax.subleq._computer.programs import built_in_program
from repuniv_jax.subleq._task import SubleqTask

_LEAST_ATTENTION_NAMED = 0.3
_MOST_HEADS_ANNOTATED = 24


def part(arm: Arm) -> Part:
    tables = []
    if "head_attention" in arm.analysis:
        tables.append(_roles_table(arm, arm.successful.runs.run.iloc[0]))
    return Part(Question.HOW, "What each head reads", (), _HEADS, tables, is_folded=True)


def _roles_table(arm: Arm, run: str) -> Table:
    own = arm.analysis.sel(run=run)
    attention = own.head_attention.to_series()
    rows = []
    for (layer, head, role), paid in attention[attention >= _LEAST_ATTENTION_NAMED].items():
        at = own.sel(layer=layer, head=head, role=role)
        source, without = at.head_source.item(), at.ablated_acc.item()
        rows.append([str(layer), str(head), role, source, f"{paid:.2f}", f"{without:.2f}"])
    header = ["layer", "head", "reads", "from", "attention", "accuracy without"]
    caption = (
        "Each row says what a head reads, from which position, and how well the network does "
        "without it."
    )
    return Table(f"The heads of {run}", header, rows, caption=caption)


def head_roles(results: Results | Arm, arm: str | None = None, run: str | None = None) -> Figure:
    """Draw what each head of one run attends to."""
    chosen = pick_successful(results, arm, needs=_HEADS.needs)
    own = chosen.analysis.sel(run=run or chosen.runs.run.iloc[0])
    attention = own.head_attention.stack(at=("layer", "head")).to_pandas()
    attention = attention.dropna(how="all").dropna(axis=1, how="all")
    without = own.ablated_acc.to_series().reindex(attention.columns).to_numpy()
    heights = (len(attention) or 1, 1)
    figure, (top, bottom) = canvas(2, 1, height=3.6, of=chosen, sharex=True, height_ratios=heights)
    _draw_shares(top, attention.to_numpy(), list(attention.index))
    _draw_shares(bottom, without[None], ["accuracy without"])
    heads = [f"{layer}.{head}" for layer, head in attention.columns]
    label_ticks(bottom.xaxis, heads, upright_up_to=_MOST_HEADS_ANNOTATED)
    top.set_title(literal(own.run.item()), size="medium")
    bottom.set_xlabel("layer.head")
    return figure


def _draw_shares(axes: Axes, shares: Float[np.ndarray, "rows heads"], names: list[str]) -> None:
    texts = None
    if shares.shape[1] <= _MOST_HEADS_ANNOTATED:
        texts = [[f"{share:.2f}".removeprefix("0") for share in row] for row in shares]
    heat_map(axes, shares, names, texts)


_HEADS = Drawing(
    "Head roles",
    head_roles,
    "Each column is one head of one run. A cell shows how much attention that head pays to one "
    "part of the state. The last row is the network's accuracy without that head.",
    needs="head_attention",
    shows_mechanism=True,
)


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
    if not isinstance(network, tuple):
        network = network.task(run), network.params(run)
    task, params = network
    if not isinstance(task, SubleqTask):
        raise InputError("This figure is of a SUBLEQ network. Give a sweep with task=subleq.")
    if isinstance(state, str):
        state = built_in_program(state, task.machine)
    if isinstance(state, Program):
        state = state.state
    state = np.asarray(state)
    _, cache = task.run_with_cache(params, state[None])
    height = 0.9 + task.n_layers * min(3, 7.4 / task.n_heads + 0.4)
    figure, panels = canvas(
        task.n_layers, task.n_heads, height, sharex=True, sharey=True, squeeze=False
    )
    roles = _roles(task, state)
    for (layer, head), axes in np.ndenumerate(panels):
        pattern = cache[f"blocks.{layer}.attn.hook_pattern"][0, head]
        image = axes.imshow(pattern, vmin=0, vmax=1, cmap="Blues")
        link = _strongest_link(np.asarray(pattern), roles)
        axes.set_title(f"{layer}.{head}\n{link}", size="small")
        axes.tick_params(labelsize="x-small")
    places = ", ".join(f"{name} at {position}" for name, position in roles.items())
    write_above(figure, f"Attention by layer.head. Positions: {places}")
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
    strong = [link for link, paid in links.items() if paid >= _LEAST_ATTENTION_NAMED]
    return max(strong, key=links.__getitem__, default="")
