"""Where networks compute each quantity, and how far they agree on it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from jaxtyping import Float

from repuniv_jax import stats
from repuniv_jax.study import Arm, Table, interval, ratio
from repuniv_jax.subleq._report.networks import labels

METHODS = {"probe": "probes", "patch": "patching"}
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
        is_as_deep = own.shape[1:] == built.shape[1:]
        to_built = _correlations(own, built)[:, 0] if is_as_deep else np.empty(0)
        found[method] = Agreement(
            stats.mean_interval(to_built, -1, 1), stats.mean_of_pairs(_correlations(own, own))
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
                f"The maps that {METHODS[method]} give{'s' * (method == 'patch')}, of where each "
                f"quantity is computed, correlate at {', and at '.join(known)}."
            )


def places_table(arm: Arm) -> Table:
    header, columns = ["quantity"], [arm.analysis.quantity.values.tolist()]
    for method, name in METHODS.items():
        for network in ("constructed", "trained"):
            rises = _rises(arm, method, network)
            header.append(f"{name}: {labels(arm)[network]}")
            columns.append([_commonest_place(rises.sel(quantity=x)) for x in columns[0]])
    caption = (
        "Each cell gives the block after which a quantity is first clearly found, and the "
        "position. For the trained networks it is the commonest answer."
    )
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Table("Where each quantity first appears", header, rows, caption=caption)


def maps(arm: Arm, method: str, network: str) -> xr.DataArray:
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
    values = maps(arm, method, network).clip(0).fillna(0)
    return (values - values.isel(depth=0)).clip(0).isel(depth=slice(1, None))


def _commonest_place(rises: xr.DataArray) -> str:
    ((place, count),) = Counter(_first_place(own) for own in rises).most_common(1)
    return place + f" ({count} of {len(rises)})" * (len(rises) > 1)


def _first_place(rises: xr.DataArray) -> str:
    for depth, row in enumerate(rises.values >= _LEAST_RISE, start=1):
        if positions := rises.at.values[row].tolist():
            is_few = len(positions) <= _MOST_POSITIONS_NAMED
            return f"{depth}, at {' and '.join(positions) if is_few else 'many positions'}"
    return "nowhere new"


def _correlations(first: xr.DataArray, second: xr.DataArray) -> Float[np.ndarray, "run run"]:
    def unit(maps: xr.DataArray) -> np.ndarray:
        flat = maps.values.reshape(len(maps), -1)
        flat = flat - flat[:, :1]  # so that a constant map is exactly 0, and not rounding noise
        centred = flat - flat.mean(axis=1, keepdims=True)
        return ratio(centred, np.linalg.norm(centred, axis=1, keepdims=True))

    return unit(first) @ unit(second).T
