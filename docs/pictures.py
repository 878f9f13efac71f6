"""Redraw the manual's pictures.

usage: python -m docs.pictures [NAME=FOLDER ...]

Without arguments it draws the ladder, and those of the page of ideas. Each NAME is a key of
`FROM_SWEEPS`, and its FOLDER is what the command beside that picture wrote. Put commas between
several. report.png is a screenshot.
"""

import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.mechanisms import circuits
from bench.mechanisms.circuits import circuit, xor
from repuniv_jax import figures, load
from repuniv_jax._report.sameness.pairs import RUNGS
from repuniv_jax._report.sameness.pictures import ARM_SIMILARITY
from repuniv_jax._similarity.comparing import Comparison, compare
from repuniv_jax._similarity.networks import Model, Networks
from repuniv_jax._similarity.probing import Probe
from repuniv_jax.study import GREY, PALETTE, annotate

FROM_SWEEPS = {
    "ideas-universality": figures.irrep_heatmap,
    "three-phases": figures.progress_measures,
    "periodic-table": figures.periodic_table,
    "forks": figures.fork_agreement,
    "dose-response": figures.dose_response,
    "parity": ARM_SIMILARITY.draw,
    "steps": figures.steps_taken,
    "tutorial-irreps": figures.irrep_heatmap,
    "tutorial-boost": figures.dose_response,
    "score-offsets": figures.score_offsets,
    "key-overlap": figures.k_off_by_network,
    "where-computed": figures.where_computed,
    "pointers-over-time": figures.pointers_over_time,
}

ANGLES = np.pi / 2 + 2 * np.pi / 3 * np.arange(3)
CORNERS = np.array([np.cos(ANGLES), np.sin(ANGLES)])
SHUFFLES = [(0, 1, 2), (1, 2, 0), (2, 0, 1), (0, 2, 1), (2, 1, 0), (1, 0, 2)]
NAMES = ["stay", "turn left", "turn right", "swap 2 and 3", "swap 1 and 3", "swap 1 and 2"]
MATRICES = np.array([CORNERS[:, shuffle] @ np.linalg.pinv(CORNERS) for shuffle in SHUFFLES])


def draw_matrix(axes: Axes, matrix: np.ndarray) -> None:
    axes.imshow(matrix, cmap="RdBu_r", vmin=-2, vmax=2)
    for (row, column), value in np.ndenumerate(matrix):
        axes.text(column, row, f"{round(value, 2):zg}", ha="center", va="center")
    axes.set(xticks=[], yticks=[])


def irreps() -> Figure:
    figure, panels = plt.subplots(2, 6, figsize=(9, 3.3), layout="constrained")
    for (top, bottom), name, matrix in zip(panels.T, NAMES, MATRICES, strict=True):
        moved = matrix @ CORNERS
        top.fill(*moved, color="#EEEEEE", edgecolor=GREY)
        for card, corner in enumerate(moved.T):
            top.plot(*corner, "o", ms=18, color=PALETTE[card])
            top.text(*corner, str(card + 1), ha="center", va="center", color="white")
        top.set(title=name, xlim=(-1.3, 1.3), ylim=(-0.9, 1.4), aspect=1)
        top.axis("off")
        draw_matrix(bottom, matrix)
        bottom.set_xlabel(f"sign: {np.linalg.det(matrix):.0f}")
    return figure


def multiplying() -> Figure:
    a, b = 1, 3
    product = MATRICES[b] @ MATRICES[a]
    ratios = (1, 1, 1, 3.2)
    figure, panels = plt.subplots(1, 4, figsize=(9, 2.3), layout="constrained", width_ratios=ratios)
    titles = f"1. Look up a:\n{NAMES[a]}", f"and b:\n{NAMES[b]}", "2. Multiply\nthem"
    for axes, title, matrix in zip(
        panels, titles, (MATRICES[a], MATRICES[b], product), strict=False
    ):
        draw_matrix(axes, matrix)
        axes.set_title(title)
    scores = (MATRICES * product).sum(axis=(1, 2))
    colours = np.where(scores == scores.max(), PALETTE[0], "#BBBBBB")
    panels[3].bar([name.replace(" ", "\n", 1) for name in NAMES], scores, color=colours)
    panels[3].axhline(0, color=GREY, lw=0.8)
    panels[3].set_title("3. Score each answer")
    panels[3].spines[["top", "right"]].set_visible(False)
    return figure


def ladder() -> Figure:
    random = np.random.default_rng(0)
    tree = circuit(5, [xor(0, 1), xor(2, 3)], [xor(0, 1)])
    counting = [circuits.xor_by_counting(0, 1), circuits.xor_by_counting(2, 3)]
    others = {
        "its neurons in another order": circuits.permuted(tree, random),
        "each neuron split in two": circuits.doubled(tree),
        "its gates built another way": circuit(5, counting, [xor(0, 1)]),
        "the bits paired another way": circuit(5, [xor(0, 2), xor(1, 3)], [xor(0, 1)]),
        "a copy of the answer read off": circuit(5, [circuits.copy(4)], [circuits.copy(0)]),
    }
    bits, model = random.integers(2, size=(2048, 4)), Model(circuits.mlp)
    answers = bits.sum(axis=1) % 2
    probe = Probe.of(model, tree, np.column_stack([bits, answers]).astype("f4"), answers)
    stacks = [
        Networks(model, jax.tree.map(lambda x: np.float32([x]), layers), [name])
        for name, layers in ({"tree": tree} | others).items()
    ]
    found = compare(stacks, Comparison(probe)).sel(run="tree", other_run=list(others)).mean("hook")
    scores = np.transpose([found[f"same_{rung}"] for rung in RUNGS])
    figure, axes = plt.subplots(figsize=(8, 2.8), layout="constrained")
    axes.imshow(scores, cmap="Blues", vmin=0, vmax=1.1, aspect="auto")
    annotate(axes, scores, [[f"{score:z.2f}" for score in row] for row in scores])
    axes.set_xticks(range(len(RUNGS)), RUNGS)
    axes.set_yticks(range(len(others)), [f"with {name}" for name in others])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


if __name__ == "__main__":
    asked = [argument.split("=", 1) for argument in sys.argv[1:]]
    sweeps = {name: [load(x) for x in folders.split(",")] for name, folders in asked}
    drawn = {name: FROM_SWEEPS[name](x if x[1:] else x[0]) for name, x in sweeps.items()}
    if not drawn:
        drawn = {"ideas-irreps": irreps(), "ideas-multiplying": multiplying(), "ladder": ladder()}
    for name, figure in drawn.items():
        figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=110)
