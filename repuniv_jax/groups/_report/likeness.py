"""Whether two runs are the same up to the task's symmetries: whole, and circuit by circuit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.groups._analysis.definitions import MOST_RUNS_ALL_WITH_ALL
from repuniv_jax.groups._report.features import key_table
from repuniv_jax.study import Arm, Results, Table, canvas, interval, pick_successful

_LEAST_CKA_OF_THE_SAME = 0.95
_WHOLE = {
    "cka": "CKA of two runs' neurons, after aligning them",
    "barrier_direct": "loss barrier between two runs",
    "barrier_matched": "the same, after aligning them and matching neurons",
}


def same_solution(arm: Arm) -> dict[str, stats.Estimate]:
    """Means over disjoint pairs of runs, which are independent where all pairs are not."""
    found = {}
    for prefix in ("", "untrained_"):
        if f"{prefix}cka" not in arm.analysis:
            continue
        cka = arm.analysis[f"{prefix}cka"].to_pandas()
        found[f"{prefix}cka"] = stats.mean_interval([cka.at[x] for x in _disjoint(cka)], 0, 1)
        if f"{prefix}barrier" in arm.analysis:
            barriers = arm.analysis[f"{prefix}barrier"].dropna("run", how="all").to_pandas()
            have_partners = [name for name in barriers.index if _partner(cka, name) in cka.index]
            for kind, heights in barriers.loc[have_partners].items():
                found[f"{prefix}barrier_{kind}"] = stats.mean_interval(heights, least=0)
    return found


def same_circuits(arm: Arm) -> pd.DataFrame | None:
    """A row for each kind of circuit that two of the runs have, the commonest first."""
    if "circuit_cka" not in arm.analysis:
        return None
    measures = arm.analysis[["circuit_pair", "circuit_cka", "null_circuit_cka"]].to_dataframe()
    by_run, rows = measures.dropna().reset_index(), []
    # Both runs must be here. Runs that were analysed apart number their pairs alike.
    pairs = by_run[by_run.duplicated(["irrep", "subgroup", "circuit_pair", "circuit_cka"])]
    for kind, own in pairs.groupby(["irrep", "subgroup"], sort=False):
        cka, null = (stats.mean_interval(x, 0, 1) for x in (own.circuit_cka, own.null_circuit_cka))
        gain = stats.mean_interval(own.circuit_cka - own.null_circuit_cka, -1, 1)
        rows.append((*kind, len(own), *cka, *null, *gain, _verdict(cka, gain)))
    estimates = [f"{x}{end}" for x in ("cka", "null", "gain") for end in ("", "_low", "_high")]
    found = pd.DataFrame(rows, columns=["irrep", "subgroup", "pairs", *estimates, "verdict"])
    return found.sort_values("pairs", ascending=False, kind="stable")


def sentences(whole: dict[str, stats.Estimate], circuits: pd.DataFrame | None) -> Iterator[str]:
    if "cka" in whole and np.isfinite(whole["cka"].value):
        null = whole.get("untrained_cka")
        yield (
            f"Up to the task's symmetries, two runs' neurons have a CKA of "
            f"{interval(whole['cka'], '.2f')}"
            + (f", against {interval(null, '.2f')} before training." if null else ".")
        )
    for _, row in () if circuits is None else circuits.head(1).iterrows():
        yield (
            f"Two runs' circuits of {row.irrep} on {row.subgroup} are {row.verdict}: their CKA is "
            f"{_estimate(row, 'cka')}, against {_estimate(row, 'null')} if each is turned to a "
            "random direction x."
        )


def table(whole: dict[str, stats.Estimate], circuits: pd.DataFrame | None) -> Table:
    rows = [
        [
            text,
            interval(whole[name], ".2f"),
            interval(whole[f"untrained_{name}"], ".2f"),
            "untrained",
        ]
        for name, text in _WHOLE.items()
        if f"untrained_{name}" in whole and np.isfinite(whole[name].value)
    ]
    for _, row in () if circuits is None else circuits.iterrows():
        text = f"CKA of {row.irrep} on {row.subgroup}, in {row.pairs} pair{'s' * (row.pairs > 1)}"
        rows.append([text, _estimate(row, "cka"), _estimate(row, "null"), "a random x"])
    caption = (
        "Means over pairs of runs, with 95% intervals. CKA is 1 if two sets of neurons respond "
        "alike. The nulls are aligned in the same way. A circuit's x is the one direction in it "
        "that the group leaves free, and each run's largest circuit of a kind is taken."
    )
    return Table(
        "How alike two runs are", ["", "these runs", "null", "the null is"], rows, caption=caption
    )


def run_similarity(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw `aligned_cka` between every two of the first 16 runs."""
    chosen = pick_successful(results, arm, needs="cka")
    key = key_table(chosen)
    compared = [name for name in chosen.analysis.other_run.values if name in key.index]
    key = key.loc[compared[:MOST_RUNS_ALL_WITH_ALL]]
    names = list(key.index[np.lexsort(~key.to_numpy().T[::-1])])
    shown = {"cka": "trained", "untrained_cka": "untrained"}
    shown = {variable: title for variable, title in shown.items() if variable in chosen.analysis}
    figure, panels = canvas(1, len(shown), height=3.9, of=chosen, squeeze=False)
    for axes, (variable, title) in zip(panels.flat, shown.items(), strict=True):
        matrix = chosen.analysis[variable].sel(run=names, other_run=names)
        image = axes.imshow(matrix, vmin=0, vmax=1, cmap="cividis", interpolation="nearest")
        axes.set(title=title, xlabel="run", ylabel="run", xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="CKA", shrink=0.9)
    return figure


def _verdict(cka: stats.Estimate, gain: stats.Estimate) -> str:
    if not gain.low > 0:
        return "not shown to be more alike than by chance"
    if cka.low >= _LEAST_CKA_OF_THE_SAME:
        return "the same"
    return "more alike than by chance" + ", but not the same" * (cka.high < _LEAST_CKA_OF_THE_SAME)


def _estimate(row: pd.Series, name: str) -> str:
    return interval([row[name], row[f"{name}_low"], row[f"{name}_high"]], ".2f")


def _disjoint(cka: pd.DataFrame) -> Iterator[tuple[str, str]]:
    waiting = [name for name in cka.columns if name in cka.index]
    while waiting:
        first = waiting.pop(0)
        if second := next((name for name in waiting if np.isfinite(cka.at[first, name])), None):
            waiting.remove(second)
            yield first, second


def _partner(cka: pd.DataFrame, run: str) -> str | None:
    """A barrier is filed under the first of two runs. The second is the next that was compared."""
    compared = list(cka.loc[run].dropna().index)
    return compared[compared.index(run) + 1] if run in compared[:-1] else None
