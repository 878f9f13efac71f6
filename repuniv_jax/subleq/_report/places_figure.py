"""The figure of where each quantity is computed."""

import numpy as np
from matplotlib.figure import Figure

from repuniv_jax.study import Arm, Results, canvas, pick_successful
from repuniv_jax.subleq._report.networks import labels
from repuniv_jax.subleq._report.places import METHODS, maps


def where_computed(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw where probes and patching find each quantity: hand-built, trained and untrained.

    It shows means over the arm's runs.
    """
    chosen = pick_successful(results, arm, needs="probe_of")
    networks = labels(chosen)
    figure, panels = canvas(len(METHODS) * len(networks), 1, height=8, of=chosen)
    rows = [(method, network) for method in METHODS for network in networks]
    for axes, (method, network) in zip(panels, rows, strict=True):
        values = maps(chosen, method, network).mean("run")
        depths, names = values.sizes["depth"], values.quantity.values
        # One image, with a blank column after each quantity.
        wide = values.pad(depth=(0, 1)).transpose("at", ...).values.reshape(len(values.at), -1)
        colours = "Blues" if method == "probe" else "Oranges"
        image = axes.imshow(wide[:, :-1], vmin=0, vmax=1, cmap=colours, aspect="auto")
        starts = (depths + 1) * np.arange(len(names))
        ticks = np.add.outer(starts, np.arange(depths)).ravel()
        axes.set_xticks(ticks, list(range(depths)) * len(names), size="x-small")
        axes.set_yticks(range(len(values.at)), values.at.values, size="x-small")
        axes.set_ylabel(f"{METHODS[method]}:\n{networks[network]}", size="small")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        if network == "constructed":
            top = axes.secondary_xaxis("top")
            top.set_xticks(starts + (depths - 1) / 2, names, size="medium")
            top.tick_params(length=0)
            top.spines[:].set_visible(False)
            first = rows.index((method, network))
            label = "held-out R\N{SUPERSCRIPT TWO}" if method == "probe" else "answers that follow"
            figure.colorbar(image, ax=panels[first : first + 3], label=label, shrink=0.8, pad=0.01)
    figure.supxlabel("depth: 0 is the embeddings, and k is after k blocks", size="medium")
    return figure
