"""Redraw the manual's pictures.

usage: python docs/pictures.py [NAME=FOLDER ...]

Without arguments it draws those of the page of ideas. Each NAME is a key of `FROM_SWEEPS`, and its
FOLDER is what the command beside that picture wrote. Put commas between several.
report.png is a screenshot.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repuniv_jax import figures, load
from repuniv_jax._report.similarity_figures import arm_similarity
from repuniv_jax.study import GREY, PALETTE

FROM_SWEEPS = {
    "ideas-universality": figures.irrep_heatmap,
    "three-phases": figures.progress_measures,
    "periodic-table": figures.periodic_table,
    "forks": figures.fork_agreement,
    "dose-response": figures.dose_response,
    "parity": arm_similarity,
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


if __name__ == "__main__":
    asked = [argument.split("=", 1) for argument in sys.argv[1:]]
    sweeps = {name: [load(x) for x in folders.split(",")] for name, folders in asked}
    drawn = {name: FROM_SWEEPS[name](x if x[1:] else x[0]) for name, x in sweeps.items()}
    for name, figure in (
        drawn or {"ideas-irreps": irreps(), "ideas-multiplying": multiplying()}
    ).items():
        figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=110)
