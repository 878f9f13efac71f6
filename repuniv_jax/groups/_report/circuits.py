"""Which rho-set circuits the runs have, and whether two runs' circuits are the same."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.groups._algebra.subgroups import subgroups
from repuniv_jax.groups._analysis.definitions import CIRCUIT_MEASURES, is_circuit
from repuniv_jax.groups._analysis.older import circuit_measures
from repuniv_jax.groups._report.features import irreps_of
from repuniv_jax.groups._report.kinds import are_on_several_groups
from repuniv_jax.groups._report.statistics import AmongGeneralised
from repuniv_jax.stats._shared import Likeness, likeness
from repuniv_jax.study import (
    FAILED,
    Arm,
    Drawing,
    Part,
    Question,
    Sweeps,
    Table,
    canvas,
    frame_table,
    interval,
    label_ticks,
    listed,
    literal,
)
from repuniv_jax.study._shared_reporting import heat_map, hide_frame, interval_in, successful_with

_KIND = ["irrep", "subgroup"]
_UNTRAINED = [
    f"untrained_{name}" for name in ("neurons", "variance_share", "rank_one", "alignment")
]
_MOST_NAMED = 4
_MOST_PANELS = 12
_MOST_EMPTY_ROWS = 12
_MOST_COLUMNS_ACROSS = 18
_VERDICTS = {
    Likeness.PARTLY: "more alike than by chance, but not the same",
    Likeness.UNKNOWN: Likeness.CHANCE,
}


def circuit_rows(arm: Arm) -> pd.DataFrame | None:
    """A row for each run, irrep and class of subgroups with neurons, trained or untrained."""
    if "circuit_neurons" not in arm.analysis:
        return None
    found = arm.results.analysis.sel(run=list(arm.runs.run))
    variables = dict(circuit_measures(found))
    variables |= {name: found[name.replace("_", "_circuit_", 1)] for name in _UNTRAINED}
    table = xr.Dataset(variables).to_dataframe(["run", *_KIND]).reset_index()
    table = table[(table.neurons > 0) | (table.untrained_neurons > 0)]
    table = table.astype(dict.fromkeys(("neurons", "orbit_size", "untrained_neurons"), "Int64"))
    table = table.assign(arm=arm.name, is_circuit=is_circuit(table))
    return table[["run", "arm", *_KIND, "is_circuit", *CIRCUIT_MEASURES, *_UNTRAINED]]


def frequencies(arm: Arm) -> pd.DataFrame | None:
    """How many runs have each circuit, the commonest first, with medians over those runs."""
    rows = circuit_rows(arm)
    if rows is None:
        return None
    found = []
    for names, own in rows[rows.is_circuit].groupby(_KIND, sort=False):
        counts = len(own), len(arm), *arm.share(len(own)), np.sum(own.grid_fill == 1)
        found.append((*names, *counts, *own[list(CIRCUIT_MEASURES)].astype(float).median()))
    columns = [*_KIND, "count", "runs", "share", "low", "high", "full_grids", *CIRCUIT_MEASURES]
    return pd.DataFrame(found, columns=columns).sort_values("count", ascending=False, kind="stable")


def neurons_part(arm: Arm, found: pd.DataFrame) -> Part:
    is_alone = arm.results.runs.arm.nunique() == 1  # else one figure shows all arms
    drawing = PERIODIC_TABLE if is_alone else None
    said = list(_about_frequencies(found))
    return Part(Question.HOW, "What the neurons detect", said, drawing, [_frequencies_table(found)])


def _about_frequencies(found: pd.DataFrame) -> Iterator[str]:
    yield (
        "In a circuit, each neuron asks which coset of one subgroup a is in, and likewise for b. "
        "So a circuit is known by its irrep and its subgroup."
    )
    for row in found.head(_MOST_NAMED).itertuples():
        have = f"{row.count} of {row.runs} runs have" if row.runs > 1 else "This run has"
        yield f"{have} {_named(row.irrep, row.subgroup)}."
    if found.empty:
        yield "No such circuit was found here."


def _named(irrep: object, subgroup: object) -> str:
    order = re.fullmatch(r"G(\d+)(#\d+)?", str(subgroup))
    if order:
        return f"the {irrep} circuit on a subgroup of {order[1]} elements"
    return f"the {irrep} circuit on the subgroup {subgroup}"


def _frequencies_table(found: pd.DataFrame) -> Table:
    caption = (
        "A circuit is complete if it has a neuron for every two cosets. The last four columns are "
        "medians over the runs that have it. Its distance from the ideal circuit should be much "
        "less than the null, which random directions give. circuits.csv has every run."
    )
    columns = {
        **dict.fromkeys(_KIND, ""),
        "count": "runs",
        "share": "",
        "full_grids": "complete in",
        "neurons": "",
        "logit_share": "size in the logits",
        "orbit_distance": "distance",
        "null_orbit_distance": "null distance",
    }
    return frame_table("Each circuit", found, columns, caption)


def pooled_part(found: Mapping[Arm, AmongGeneralised]) -> Part:
    fitted = [own.circuits for own in found.values() if own.circuits is not None]
    said = []
    if len(fitted) > 1 and not are_on_several_groups(list(found)):
        said.append(_about_shared(fitted))
    return Part(Question.SAME, "Which circuits occur?", said, PERIODIC_TABLE)


def _about_shared(by_arm: Sequence[pd.DataFrame]) -> str:
    in_most = [set(found[found.share > 0.5].set_index(_KIND).index) for found in by_arm]
    shared = [_named(*kind) for kind in sorted(set.intersection(*in_most))]
    if not shared:
        return f"No circuit is found in most runs of each of the {len(by_arm)} arms."
    return f"In each of {len(by_arm)} arms, most runs have {listed(shared)}."


def periodic_table(results: Sweeps) -> Figure:
    """Draw how often each rho-set circuit occurs, by irrep and subgroup, with a panel for each arm.

    It shows up to 12 arms. Each cell has a share of runs and its 95% interval.
    """
    arms = successful_with(PERIODIC_TABLE.needs, results)[:_MOST_PANELS]
    found = {arm: frequencies(arm) for arm in arms}
    axes_by_arm = {arm: _rows_and_columns(arm, found) for arm in arms}
    rows, columns = (max(map(len, labels)) for labels in zip(*axes_by_arm.values(), strict=True))
    across = int(np.clip(_MOST_COLUMNS_ACROSS // (columns + 2), 1, len(arms)))
    down = math.ceil(len(arms) / across)
    figure, panels = canvas(down, across, down * (1 + 0.38 * rows), squeeze=False)
    for axes, arm in zip(panels.flat, arms, strict=False):
        _draw_cells(axes, found[arm], *axes_by_arm[arm])
        colour = "black" if arm.successful else FAILED
        axes.set_title(literal(arm.title, 110 // across), size="small", color=colour)
    for axes in panels.flat[len(arms) :]:
        axes.set_visible(False)
    figure.supxlabel("subgroup", size="medium")
    return figure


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
    shares = np.zeros((len(irreps), len(classes)))
    texts = [[""] * len(classes) for _ in irreps]
    if found is not None:
        for row in found.itertuples():
            down, across = irreps.index(row.irrep), classes.index(row.subgroup)
            shares[down, across] = row.share
            texts[down][across] = f"{row.share:.0%}\n({100 * row.low:.0f}-{100 * row.high:.0f})"
    heat_map(axes, shares, irreps, texts, vmax=1.1)
    label_ticks(axes.xaxis, classes, upright_up_to=_MOST_COLUMNS_ACROSS)
    hide_frame(axes)


def _periodic_caption(sweeps: Sweeps) -> str:
    caption = (
        "Each row is an irrep, and each column a subgroup. A cell shows the share of runs that "
        "have that circuit, with its interval below. A subgroup with a name such as G20 has that "
        "many elements."
    )
    if len(successful_with(PERIODIC_TABLE.needs, sweeps)) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} arms."
    return caption


PERIODIC_TABLE = Drawing(
    "The periodic table of circuits",
    periodic_table,
    _periodic_caption,
    needs="circuit_neurons",
    across_arms=True,
    shows_mechanism=True,
)


def same_solution(arm: Arm) -> dict[str, stats.Estimate]:
    compared = arm.independent.analysis
    found = {}
    for name in ("cka", "untrained_cka"):
        if name in compared:
            pairs = compared[name].reindex(other_run=compared.run.values)
            if "hook" in pairs.dims:
                pairs = pairs.mean("hook")
            found[name] = stats.mean_of_pairs(pairs)
    # Without `same_function`, the analysis also paired runs that had failed.
    if "barrier" in compared and "same_function" in compared:
        for kind, heights in compared.barrier.to_pandas().items():
            found[f"barrier_{kind}"] = stats.mean_interval(heights, least=0)
    return found


def same_circuits(arm: Arm) -> pd.DataFrame | None:
    """A row for each kind of circuit that two of the runs have, the commonest first."""
    if "circuit_cka" not in arm.analysis:
        return None
    measures = arm.analysis[["circuit_pair", "circuit_cka", "null_circuit_cka"]].to_dataframe()
    by_run = measures.dropna().reset_index()
    # Both runs must be here. Runs that were analysed apart number their pairs alike.
    pairs = by_run[by_run.duplicated([*_KIND, "circuit_pair", "circuit_cka"])]
    rows = []
    for kind, own in pairs.groupby(_KIND, sort=False):
        cka, null = (stats.mean_interval(x, 0, 1) for x in (own.circuit_cka, own.null_circuit_cka))
        gain = stats.mean_interval(own.circuit_cka - own.null_circuit_cka, -1, 1)
        verdict = likeness(cka, [gain])
        rows.append((*kind, len(own), *cka, *null, *gain, str(_VERDICTS.get(verdict, verdict))))
    estimates = [f"{x}{end}" for x in ("cka", "null", "gain") for end in ("", "_low", "_high")]
    found = pd.DataFrame(rows, columns=[*_KIND, "pairs", *estimates, "verdict"])
    return found.sort_values("pairs", ascending=False, kind="stable")


def likeness_part(found: AmongGeneralised) -> Part:
    said, tables = [], []
    if found.same_circuits is not None and len(found.same_circuits):
        said.append(_about_two_circuits(found.same_circuits.iloc[0]))
        tables.append(_likeness_table(found.same_circuits))
    direct = found.same_solution.get("barrier_direct")
    if direct and np.isfinite(direct.value):
        matched = found.same_solution["barrier_matched"]
        said.append(
            f"The loss barrier between two runs is {interval(direct, '.2f')}. Once their elements "
            f"and neurons are put in corresponding orders, it is {interval(matched, '.2f')}."
        )
    return Part(Question.SAME, "The same circuits?", said, tables=tables, is_folded=True)


def _about_two_circuits(row: pd.Series) -> str:
    return (
        f"Take two runs that both have {_named(row.irrep, row.subgroup)}. Their two circuits "
        f"are {row.verdict}: the CKA is {interval_in(row, 'cka', '.2f')}. The group leaves one "
        "direction in such a circuit free, and if that is chosen at random, the CKA is "
        f"{interval_in(row, 'null', '.2f')}."
    )


def _likeness_table(found: pd.DataFrame) -> Table:
    headings = {"pairs": "pairs of runs", "cka": "CKA", "null": "with a random direction"}
    return frame_table(
        "Circuit against circuit",
        found,
        dict.fromkeys(_KIND, "") | headings,
        "Where a run has several circuits of one kind, its largest is taken.",
        formats={"cka": ".2f", "null": ".2f"},
        most_rows=None,
    )
