"""Whether two one-layer MLPs are the same: by the loss between them, and circuit by circuit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._report.circuits import named
from repuniv_jax.study import Arm, Table, interval

_LEAST_CKA_OF_THE_SAME = 0.95


def same_solution(arm: Arm) -> dict[str, stats.Estimate]:
    found, compared = {}, arm.independent.analysis
    for name in [x for x in ("cka", "untrained_cka") if x in compared]:
        pairs = compared[name].reindex(other_run=compared.run.values)
        found[name] = stats.mean_of_pairs(pairs.mean("hook") if "hook" in pairs.dims else pairs)
    # An older analysis also paired runs that had failed.
    if "barrier" in compared and "same_function" in compared:
        for kind, heights in compared.barrier.to_pandas().items():
            found[f"barrier_{kind}"] = stats.mean_interval(heights, least=0)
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
    for _, row in () if circuits is None else circuits.head(1).iterrows():
        yield (
            f"Take two runs that both have {named(row.irrep, row.subgroup)}. Their two circuits "
            f"are {row.verdict}: the CKA is {_estimate(row, 'cka')}. The group leaves one "
            "direction in such a circuit free, and if that is chosen at random, the CKA is "
            f"{_estimate(row, 'null')}."
        )
    if "barrier_direct" in whole and np.isfinite(whole["barrier_direct"].value):
        direct, matched = (interval(whole[f"barrier_{x}"], ".2f") for x in ("direct", "matched"))
        yield (
            f"The loss barrier between two runs is {direct}. Once their elements and neurons are "
            f"put in corresponding orders, it is {matched}."
        )


def table(circuits: pd.DataFrame | None) -> Table:
    rows = [
        [row.irrep, row.subgroup, str(row.pairs), _estimate(row, "cka"), _estimate(row, "null")]
        for _, row in (() if circuits is None else circuits.iterrows())
    ]
    header = ["irrep", "subgroup", "pairs of runs", "CKA", "with a random direction"]
    caption = "Where a run has several circuits of one kind, its largest is taken."
    return Table("Circuit against circuit", header, rows, caption=caption)


def _verdict(cka: stats.Estimate, gain: stats.Estimate) -> str:
    if not gain.low > 0:
        return "not shown to be more alike than by chance"
    if cka.low >= _LEAST_CKA_OF_THE_SAME:
        return "the same"
    return "more alike than by chance" + ", but not the same" * (cka.high < _LEAST_CKA_OF_THE_SAME)


def _estimate(row: pd.Series, name: str) -> str:
    return interval([row[name], row[f"{name}_low"], row[f"{name}_high"]], ".2f")
