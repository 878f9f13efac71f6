"""Where networks compute each quantity, and how far they agree on it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from jaxtyping import Float
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.study import Arm, Results, Table, canvas, interval, pick_successful, ratio

METHODS = {"probe": "probes", "patch": "patching"}
_NETWORKS = {"constructed": "hand-built", "trained": "trained", "untrained": "untrained"}
_LEAST_RISE = 0.4
_MOST_POSITIONS_NAMED = 2


@dataclass(frozen=True)
class Agreement:
    """Correlations between networks' maps of where the quantities are, by one method."""

    with_constructed: stats.Estimate
    with_each_other: stats.Estimate


def agreements(arm: Arm) -> dict[str, Agreement]:
    found = {}
    for method in METHODS:
        own, built = (_rises(arm, method, network) for network in ("trained", "constructed"))
        if method == "patch":  # after the last block, any network that is right gives one map
            own, built = own[:, :, :-1], built[:, :, :-1]
        if not own.size:
            continue
        to_built = _correlations(own, built)[:, 0] if own.shape[1:] == built.shape[1:] else []
        found[method] = Agreement(
            stats.mean_interval(to_built, -1, 1), _mean_of_pairs(_correlations(own, own))
        )
    return found


def about_agreement(found: dict[str, Agreement]) -> Iterator[str]:
    for method, agreement in found.items():
        parts = {
            "each other's": agreement.with_each_other,
            "the hand-built network's": agreement.with_constructed,
        }
        known = [f"{interval(x, '.2f')} with {k}" for k, x in parts.items() if np.isfinite(x.value)]
        if known:
            yield (
                f"By {METHODS[method]}, the runs' maps of where each quantity is computed "
                f"correlate {', and '.join(known)}."
            )


def places_table(arm: Arm) -> Table:
    header, columns = ["quantity"], [arm.analysis.quantity.values.tolist()]
    for method, name in METHODS.items():
        for network in ("constructed", "trained"):
            rises = _rises(arm, method, network)
            header.append(f"{name}: {_NETWORKS[network]}")
            columns.append([_commonest_place(rises.sel(quantity=x)) for x in columns[0]])
    caption = (
        f"The first depth at which a measure is {_LEAST_RISE} above its level on the embeddings, "
        "and at which positions. For trained networks, the commonest answer."
    )
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Table("Where each quantity first appears", header, rows, caption=caption)


def where_computed(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw where probes and patching find each quantity: hand-built, trained and untrained.

    Args:
        results: A sweep's results.
        arm: Which arm; by default the first.

    Returns:
        The figure. It shows means over the arm's runs.
    """
    chosen = pick_successful(results, arm, needs="probe_of")
    figure, panels = canvas(len(METHODS) * len(_NETWORKS), 1, height=8, of=chosen)
    rows = [(method, network) for method in METHODS for network in _NETWORKS]
    for axes, (method, network) in zip(panels, rows, strict=True):
        values = _maps(chosen, method, network).mean("run")
        depths, names = values.sizes["depth"], values.quantity.values
        # One image, with a blank column after each quantity.
        wide = values.pad(depth=(0, 1)).transpose("at", ...).values.reshape(len(values.at), -1)
        colours = "Blues" if method == "probe" else "Oranges"
        image = axes.imshow(wide[:, :-1], vmin=0, vmax=1, cmap=colours, aspect="auto")
        starts = (depths + 1) * np.arange(len(names))
        ticks = np.add.outer(starts, np.arange(depths)).ravel()
        axes.set_xticks(ticks, list(range(depths)) * len(names), size=7)
        axes.set_yticks(range(len(values.at)), values.at.values, size=7)
        axes.set_ylabel(f"{METHODS[method]}:\n{_NETWORKS[network]}", size=9)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        if network == "constructed":
            top = axes.secondary_xaxis("top")
            top.set_xticks(starts + (depths - 1) / 2, names, size=10)
            top.tick_params(length=0)
            top.spines[:].set_visible(False)
            first = rows.index((method, network))
            label = "held-out R\N{SUPERSCRIPT TWO}" if method == "probe" else "answers that follow"
            figure.colorbar(image, ax=panels[first : first + 3], label=label, shrink=0.8, pad=0.01)
    figure.supxlabel("depth: 0 is the embeddings, and k is after k blocks", size=10)
    return figure


def _maps(arm: Arm, method: str, network: str) -> xr.DataArray:
    """By run, quantity, depth and position. Patching counts the answer that it moves more."""
    values = arm.analysis[f"{method}_of"].sel(network=network)
    if network == "constructed":
        values = values.isel(run=[0])
    if method == "patch":
        values = values.max("answer").dropna("role", how="all")
    return values.rename({values.dims[-1]: "at"}).dropna("depth", how="all")


def _rises(arm: Arm, method: str, network: str) -> xr.DataArray:
    """Less what the embeddings show already, on which any two networks would agree."""
    values = _maps(arm, method, network).clip(0).fillna(0)
    return (values - values.isel(depth=0)).clip(0).isel(depth=slice(1, None))


def _commonest_place(rises: xr.DataArray) -> str:
    ((place, count),) = Counter(_first_place(own) for own in rises).most_common(1)
    return place + f" ({count} of {len(rises)})" * (len(rises) > 1)


def _first_place(rises: xr.DataArray) -> str:
    for depth, row in enumerate(rises.values >= _LEAST_RISE, start=1):
        if positions := rises.at.values[row].tolist():
            is_few = len(positions) <= _MOST_POSITIONS_NAMED
            return f"{depth}, at {' and '.join(positions) if is_few else 'many positions'}"
    return "nowhere"


def _correlations(first: xr.DataArray, second: xr.DataArray) -> Float[np.ndarray, "run run"]:
    def unit(maps: xr.DataArray) -> np.ndarray:
        flat = maps.values.reshape(len(maps), -1)
        centred = flat - flat.mean(axis=1, keepdims=True)
        return ratio(centred, np.linalg.norm(centred, axis=1, keepdims=True))

    return unit(first) @ unit(second).T


def _mean_of_pairs(pairs: Float[np.ndarray, "run run"]) -> stats.Estimate:
    """Pairs share runs, so the interval is the jackknife's, from leaving out one run at a time."""
    runs = len(pairs)
    if runs < 3:
        return stats.mean_interval(pairs[0, 1:])
    to_others = (pairs.sum(axis=1) - pairs.diagonal()) / (runs - 1)
    mean = to_others.mean()
    pseudovalues = mean + 2 * (runs - 1) / (runs - 2) * (to_others - mean)
    return stats.mean_interval(pseudovalues, -1, 1)
