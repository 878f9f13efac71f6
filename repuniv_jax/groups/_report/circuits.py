"""Which rho-set circuits the runs have: circuits.csv, and the periodic table."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repuniv_jax.groups._algebra.subgroups import subgroups
from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES, is_circuit
from repuniv_jax.groups._report.features import irreps_of
from repuniv_jax.study import (
    FAILED,
    Arm,
    Sweeps,
    Table,
    annotate,
    arms_with,
    canvas,
    frame_table,
    label_ticks,
    listed,
    literal,
)

_KEYS = ["run", "irrep", "subgroup"]
_UNTRAINED = [
    f"untrained_{name}" for name in ("neurons", "variance_share", "rank_one", "alignment")
]
_MOST_PANELS, _MOST_EMPTY_ROWS, _MOST_COLUMNS_ACROSS, _MOST_NAMED = 12, 12, 18, 4


def has_circuits(arm: Arm) -> bool:
    return "circuit_neurons" in arm.analysis


def circuit_rows(arm: Arm) -> pd.DataFrame | None:
    """A row for each run, irrep and class of subgroups with neurons, trained or untrained."""
    if not has_circuits(arm):
        return None
    found = arm.results.analysis.sel(run=list(arm.runs.run))
    variables = {name: found.get(f"circuit_{name}", np.nan) for name in CIRCUIT_MEASURES}
    variables |= {name: found[name.replace("_", "_circuit_", 1)] for name in _UNTRAINED}
    table = xr.Dataset(variables).to_dataframe(_KEYS).reset_index()
    table = table[(table.neurons > 0) | (table.untrained_neurons > 0)]
    table = table.astype(dict.fromkeys(("neurons", "orbit_size", "untrained_neurons"), "Int64"))
    table = table.assign(arm=arm.name, is_circuit=is_circuit(table))
    return table[["run", "arm", *_KEYS[1:], "is_circuit", *CIRCUIT_MEASURES, *_UNTRAINED]]


def frequencies(arm: Arm) -> pd.DataFrame | None:
    """How many runs have each circuit, the commonest first, with medians over those runs."""
    if (rows := circuit_rows(arm)) is None:
        return None
    found = []
    for names, own in rows[rows.is_circuit].groupby(_KEYS[1:], sort=False):
        counts = len(own), len(arm), *arm.share(len(own)), np.sum(own.grid_fill == 1)
        found.append((*names, *counts, *own[list(CIRCUIT_MEASURES)].astype(float).median()))
    columns = [*_KEYS[1:], "count", "runs", "share", "low", "high", "full_grids", *CIRCUIT_MEASURES]
    return pd.DataFrame(found, columns=columns).sort_values("count", ascending=False, kind="stable")


def sentences(found: pd.DataFrame) -> Iterator[str]:
    yield (
        "In a circuit, each neuron asks which coset of one subgroup a is in, and likewise for b. "
        "So a circuit is known by its irrep and its subgroup."
    )
    for row in found.head(_MOST_NAMED).itertuples():
        have = f"{row.count} of {row.runs} runs have" if row.runs > 1 else "This run has"
        yield f"{have} {named(row.irrep, row.subgroup)}."
    if found.empty:
        yield "No such circuit was found here."


def named(irrep: object, subgroup: object) -> str:
    order = re.fullmatch(r"G(\d+)(#\d+)?", str(subgroup))
    return f"the {irrep} circuit on " + (
        f"a subgroup of {order[1]} elements" if order else f"the subgroup {subgroup}"
    )


def shared_by(found: Sequence[pd.DataFrame]) -> Iterator[str]:
    """For several arms on one group."""
    in_most = [
        {*zip(x.irrep[x.share > 0.5], x.subgroup[x.share > 0.5], strict=True)} for x in found
    ]
    if shared := [named(*kind) for kind in sorted(set.intersection(*in_most))]:
        yield f"In each of {len(found)} arms, most runs have {listed(shared)}."
    else:
        yield f"No circuit is found in most runs of each of the {len(found)} arms."


def table(found: pd.DataFrame) -> Table:
    caption = (
        "A circuit is complete if it has a neuron for every two cosets. The last four columns are "
        "medians over the runs that have it. Its distance from the ideal circuit should be much "
        "less than the null, which random directions give. circuits.csv has every run."
    )
    columns = {
        **dict.fromkeys(_KEYS[1:], ""),
        "count": "runs",
        "share": "",
        "full_grids": "complete in",
        "neurons": "",
        "logit_share": "size in the logits",
        "orbit_distance": "distance",
        "null_orbit_distance": "null distance",
    }
    return frame_table("Each circuit", found, columns, caption)


def periodic_table(results: Sweeps) -> Figure:
    """Draw how often each rho-set circuit occurs, by irrep and subgroup, with a panel for each arm.

    It shows up to 12 arms. Each cell has a share of runs and its 95% interval.
    """
    fitted = arms_with("circuit_neurons", results)
    arms = ([arm.successful for arm in fitted if arm.successful] or fitted)[:_MOST_PANELS]
    found = {arm: frequencies(arm) for arm in arms}
    axes_by_arm = {arm: _rows_and_columns(arm, found) for arm in arms}
    rows, columns = (max(map(len, labels)) for labels in zip(*axes_by_arm.values(), strict=True))
    across = int(np.clip(_MOST_COLUMNS_ACROSS // (columns + 2), 1, len(arms)))
    down = -(-len(arms) // across)
    figure, panels = canvas(down, across, down * (1 + 0.38 * rows), squeeze=False)
    for axes, arm in zip(panels.flat, arms, strict=False):
        _draw_cells(axes, found[arm], *axes_by_arm[arm])
        axes.set_title(
            literal(arm.title, 110 // across), size="small", c="k" if arm.successful else FAILED
        )
    for axes in panels.flat[len(arms) :]:
        axes.set_visible(False)
    figure.supxlabel("subgroup", size="medium")
    return figure


def periodic_caption(sweeps: Sweeps) -> str:
    arms = [arm for arm in arms_with("circuit_neurons", sweeps) if arm.successful]
    return (
        "Each row is an irrep, and each column a subgroup. A cell shows the share of runs that "
        "have that circuit, with its interval below. A subgroup with a name such as G20 has that "
        "many elements."
    ) + f" These are the first {_MOST_PANELS} arms." * (len(arms) > _MOST_PANELS)


def _rows_and_columns(arm: Arm, found: dict[Arm, pd.DataFrame | None]) -> tuple[list, list]:
    """The same for all arms on one group, however its elements are numbered."""
    group = arm.setting("group")
    alike = pd.concat([x for other, x in found.items() if irreps_of(other) == irreps_of(arm)])
    irreps = [name for name in irreps_of(arm) if group.irrep(name).indicator == 1]
    if len(irreps) > _MOST_EMPTY_ROWS:
        irreps = [name for name in irreps if name in set(alike.irrep)] or irreps[:1]
    classes = getattr(subgroups(group), "class_names", [])
    return irreps, [name for name in classes if name in set(alike.subgroup)] or ["none"]


def _draw_cells(axes: Axes, found: pd.DataFrame | None, irreps: list, classes: list) -> None:
    shares, texts = np.zeros((len(irreps), len(classes))), [[""] * len(classes) for _ in irreps]
    for row in found.itertuples() if found is not None else ():
        down, across = irreps.index(row.irrep), classes.index(row.subgroup)
        shares[down, across] = row.share
        texts[down][across] = f"{row.share:.0%}\n({100 * row.low:.0f}-{100 * row.high:.0f})"
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1.1, aspect="auto")
    annotate(axes, shares, texts)
    label_ticks(axes.xaxis, classes, upright_up_to=_MOST_COLUMNS_ACROSS)
    label_ticks(axes.yaxis, irreps)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
