"""Where networks compute each quantity, and how far they agree on it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from repuniv_jax import stats
from repuniv_jax.study import (
    Arm,
    Drawing,
    Part,
    Question,
    Results,
    Table,
    canvas,
    interval,
    listed,
    pick_successful,
    ratio,
)
from repuniv_jax.study._shared_reporting import hide_frame
from repuniv_jax.subleq._report.statistics import Agreement, AmongLearned, at_start, labels


class _Method(NamedTuple):
    name: str
    gives: str  # the verb, as it goes with the name
    colour_map: str
    scale: str


_METHODS = {
    "probe": _Method("probes", "give", "Blues", "held-out R\N{SUPERSCRIPT TWO}"),
    "patch": _Method("patching", "gives", "Oranges", "answers that follow"),
}
_LEAST_RISE = 0.4
_MOST_POSITIONS_NAMED = 2


def _maps(arm: Arm, method: str, network: str) -> xr.DataArray:
    """By run, quantity, depth and position. Patching counts the answer that it moves more."""
    values = arm.analysis[f"{method}_of"].sel(network=network)
    if network == "constructed":
        values = values.isel(run=[0])
    if method == "patch":
        # A pair that differs in the branch also differs in the written value, which is no branch.
        values = values.where((values.quantity != "branch") | (values.answer == "next pc"))
        values = values.max("answer").dropna("role", how="all")
    return values.rename({values.dims[-1]: "at"}).dropna("depth", how="all")


def _rises(arm: Arm, method: str, network: str) -> xr.DataArray:
    """Less what the embeddings show already, on which any two networks would agree."""
    values = _maps(arm, method, network).clip(0).fillna(0)
    return (values - values.isel(depth=0)).clip(0).isel(depth=slice(1, None))


def agreements(arm: Arm) -> dict[str, Agreement] | None:
    arm = arm.where(~arm.runs.diverged.to_numpy())
    if not arm or "probe_of" not in arm.analysis:
        return None
    found = {}
    for method in _METHODS:
        own, built = (_rises(arm, method, network) for network in ("trained", "constructed"))
        if method == "patch":  # after the last block, any network that is right gives one map
            own, built = own[:, :, :-1], built[:, :, :-1]
        if not own.size:
            continue
        to_built = np.empty(0)
        if own.shape[1:] == built.shape[1:]:  # they are equally deep
            to_built = _correlations(own, built)[:, 0]
        found[method] = Agreement(
            stats.mean_interval(to_built, -1, 1), stats.mean_of_pairs(_correlations(own, own))
        )
    return found


def _correlations(first: xr.DataArray, second: xr.DataArray) -> Float[np.ndarray, "run run"]:
    def unit(maps: xr.DataArray) -> np.ndarray:
        flat = maps.values.reshape(len(maps), -1)
        flat = flat - flat[:, :1]  # so that a constant map is exactly 0, and not rounding noise
        centred = flat - flat.mean(axis=1, keepdims=True)
        return ratio(centred, np.linalg.norm(centred, axis=1, keepdims=True))

    return unit(first) @ unit(second).T


def parts(arm: Arm, found: AmongLearned) -> Iterator[Part]:
    if not found.agreement:
        return
    trained, before = (interval(found.means[x], ".2f") for x in ("probe_r2", "probe_r2_init"))
    sentence = (
        "To run an instruction, a network must carry mem[a] and mem[b] out of their cells. Probes "
        f"find those values elsewhere with an R² of {trained}, against {before} "
        f"{at_start(arm)}."
    )
    yield Part(Question.HOW, _PLACES.title, [sentence], _PLACES, [_table(arm)])
    yield Part(Question.SAME, "In the same places?", list(_about_agreement(found.agreement)))


def _about_agreement(found: dict[str, Agreement]) -> Iterator[str]:
    for key, agreement in found.items():
        others = {
            "each other's": agreement.with_each_other,
            "the hand-built network's": agreement.with_constructed,
        }
        known = [
            f"{interval(correlation, '.2f')} with {whose}"
            for whose, correlation in others.items()
            if np.isfinite(correlation.value)
        ]
        if known:
            method = _METHODS[key]
            yield (
                f"The maps that {method.name} {method.gives}, of where each quantity is computed, "
                f"correlate at {', and at '.join(known)}."
            )


def _table(arm: Arm) -> Table:
    header, columns = ["quantity"], [arm.analysis.quantity.values.tolist()]
    for key, method in _METHODS.items():
        for network in ("constructed", "trained"):
            rises = _rises(arm, key, network)
            header.append(f"{method.name}: {labels(arm)[network]}")
            columns.append([_commonest_place(rises.sel(quantity=x)) for x in columns[0]])
    caption = (
        "Each cell gives the block after which a quantity is first clearly found, and the "
        "position. For the trained networks it is the commonest answer."
    )
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Table("Where each quantity first appears", header, rows, caption=caption)


def _commonest_place(rises: xr.DataArray) -> str:
    ((place, count),) = Counter(_first_place(own) for own in rises).most_common(1)
    if len(rises) == 1:
        return place
    return f"{place} ({count} of {len(rises)})"


def _first_place(rises: xr.DataArray) -> str:
    for depth, row in enumerate(rises.values >= _LEAST_RISE, start=1):
        positions = rises.at.values[row].tolist()
        if len(positions) > _MOST_POSITIONS_NAMED:
            return f"{depth}, at many positions"
        if positions:
            return f"{depth}, at {listed(positions)}"
    return "nowhere new"


def where_computed(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw where probes and patching find each quantity: hand-built, trained and untrained.

    It shows means over the arm's runs.
    """
    chosen = pick_successful(results, arm, needs=_PLACES.needs)
    networks = labels(chosen)
    figure, panels = canvas(len(_METHODS) * len(networks), 1, height=8, of=chosen)
    for (key, method), own in zip(_METHODS.items(), np.split(panels, len(_METHODS)), strict=True):
        for axes, (network, label) in zip(own, networks.items(), strict=True):
            values = _maps(chosen, key, network).mean("run")
            image = _draw_maps(axes, values, method.colour_map, is_headed=axes is own[0])
            axes.set_ylabel(f"{method.name}:\n{label}", size="small")
        figure.colorbar(image, ax=own, label=method.scale, shrink=0.8, pad=0.01)
    figure.supxlabel("depth: 0 is the embeddings, and k is after k blocks", size="medium")
    return figure


def _draw_maps(axes: Axes, values: xr.DataArray, colour_map: str, is_headed: bool) -> AxesImage:
    """The quantities' maps side by side in one image, with a blank column between them."""
    depths, quantities = values.sizes["depth"], values.quantity.values
    wide = values.pad(depth=(0, 1)).transpose("at", ...).values.reshape(len(values.at), -1)
    image = axes.imshow(wide[:, :-1], vmin=0, vmax=1, cmap=colour_map, aspect="auto")
    starts = (depths + 1) * np.arange(len(quantities))
    ticks = np.add.outer(starts, np.arange(depths)).ravel()
    axes.set_xticks(ticks, [str(tick % (depths + 1)) for tick in ticks], size="x-small")
    axes.set_yticks(range(len(values.at)), values.at.values, size="x-small")
    hide_frame(axes)
    if is_headed:
        top = axes.secondary_xaxis("top")
        top.set_xticks(starts + (depths - 1) / 2, quantities, size="medium")
        hide_frame(top)
    return image


_PLACES = Drawing(
    "Where each quantity is computed",
    where_computed,
    "Each small map is for one quantity. It shows after which block, and at which position, that "
    "quantity can be found. Darker means more clearly. The trained maps are means over runs.",
    needs="probe_of",
    shows_mechanism=True,
)
