"""Statistics of one arm of the group study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._algebra.automorphisms import canonical_set, known_relabellings
from repuniv_jax.groups._analysis.applicability import left_out
from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD
from repuniv_jax.groups._analysis.outcomes import Outcome, outcomes
from repuniv_jax.groups._report import causes, circuits, likeness, lottery, mechanisms, published
from repuniv_jax.groups._report.features import (
    by_irrep,
    can_grok,
    has_test_pairs,
    is_the_papers_problem,
    key_table,
    kinds_of,
    task_of,
    used_by_kind,
    used_table,
)
from repuniv_jax.study import SIGNIFICANT, Arm, differences_from_source

TABLE_COLUMNS = (
    *("fve_embed_a", "fve_embed_b", "fve_unembed", "fve_hidden", "fve_hidden_ab", "fve_logits"),
    *("test_loss", "excluded_loss", "restricted_loss"),
)
_THRESHOLDS = (0.001, 0.002, KEY_THRESHOLD, 0.01, 0.02, 0.05, 0.1)


@dataclass(frozen=True)
class AgainstPaper:
    runs: int
    recipe_differences: list[str]
    irreps: pd.DataFrame
    detectable: float


@dataclass(frozen=True)
class Mechanism:
    """What the runs that generalised have in common; docs/statistics.md explains each key."""

    runs: int
    irreps: pd.DataFrame
    sets: pd.DataFrame
    n_key_irreps: pd.DataFrame
    median_key_irreps: float
    kinds: pd.DataFrame
    co_occurrence: pd.DataFrame
    thresholds: pd.DataFrame
    universality: dict[str, stats.Estimate]
    same_solution: dict[str, stats.Estimate]
    means: dict[str, stats.Estimate]
    mechanisms: dict[str, int] | None  # this and the next two need the analysis
    used_irreps: pd.DataFrame | None
    used_sets: pd.DataFrame | None
    precedence: pd.DataFrame | None  # this and the next two need a history
    order_against_dimension: stats.Estimate | None
    prediction: pd.DataFrame | None
    init_against_split: pd.DataFrame | None  # for a crossed design
    paper: AgainstPaper | None  # for S5 MLPs
    circuits: pd.DataFrame | None  # this and the next two are for one-layer MLPs
    same_circuits: pd.DataFrame | None
    neuron_prediction: pd.DataFrame | None


@dataclass(frozen=True)
class GroupStatistics:
    """The keys of an arm in summary.json."""

    generalised: int
    outcomes: dict[Outcome, int]
    grokking: stats.Survival | None
    among_generalised: Mechanism | None
    left_out: dict[str, str]  # measures that do not apply, with the reasons


def outcomes_of(arm: Arm) -> list[Outcome]:
    """From the curves, since a folder from an earlier release has no such column."""
    return outcomes(arm.results.metrics.sel(run=list(arm.runs.run)))


def table_means(arms: Sequence[Arm]) -> pd.DataFrame:
    """The paper's table: means over each arm's runs."""
    return pd.DataFrame(
        {arm.name: arm.runs.reindex(columns=list(TABLE_COLUMNS)).mean() for arm in arms}
    ).T


def statistics(arm: Arm) -> GroupStatistics:
    generalised = arm.successful
    return GroupStatistics(
        generalised=len(generalised),
        outcomes=dict(Counter(outcomes_of(arm))),
        grokking=arm.survival("grok_step") if can_grok(arm) else None,
        among_generalised=_mechanism(generalised) if generalised else None,
        left_out=dict(left_out(task_of(arm), "train_acc" in arm.metrics, has_test_pairs(arm))),
    )


def _mechanism(arm: Arm) -> Mechanism:
    key, used, apart = key_table(arm), used_table(arm), arm.independent
    times, independent = by_irrep(apart, "learned_at"), len(apart)
    dimensions = by_irrep(arm, "dimension").iloc[0].to_dict()
    averaged: tuple[str, ...] = (*TABLE_COLUMNS, "coset_excess", "untrained_coset_excess")
    averaged += ("fve_equivariant", "distance_irrelevance", *mechanisms.AVERAGED)
    has_history = arm.has_history
    has_order = has_history and "test_similarity" in arm.metrics
    return Mechanism(
        runs=len(arm),
        irreps=stats.frequencies(key, independent),
        sets=stats.set_frequencies(key, independent),
        n_key_irreps=stats.size_frequencies(key, independent),
        median_key_irreps=float(key.sum(axis=1).median()),
        kinds=_kinds(arm),
        co_occurrence=stats.co_occurrence(key_table(apart)),
        thresholds=stats.threshold_sensitivity(by_irrep(arm, "similarity"), _THRESHOLDS),
        universality=_agreements(apart) | mechanisms.universality(arm),
        same_solution=likeness.same_solution(arm),
        means={name: arm.mean(name) for name in averaged if name in arm.runs},
        mechanisms=mechanisms.counts(arm),
        used_irreps=None if used is None else _used_irreps(used, key, independent),
        used_sets=None if used is None else stats.set_frequencies(used, independent),
        precedence=stats.precedence(times) if has_order else None,
        order_against_dimension=stats.order_correlation(times, dimensions) if has_order else None,
        prediction=causes.prediction(arm) if has_history else None,
        init_against_split=causes.init_against_split(arm) if arm.is_crossed else None,
        paper=_against_paper(apart, key_table(apart)) if is_the_papers_problem(arm) else None,
        circuits=circuits.frequencies(arm),
        same_circuits=likeness.same_circuits(arm),
        neuron_prediction=lottery.neuron_prediction(arm),
    )


def _used_irreps(used: pd.DataFrame, key: pd.DataFrame, independent: int) -> pd.DataFrame:
    only_key, only_used = (key & ~used).sum(), (used & ~key).sum()
    return stats.frequencies(used, independent).assign(
        only_key=only_key.values, only_used=only_used.values
    )


def _kinds(arm: Arm) -> pd.DataFrame:
    counts, offered = used_by_kind(arm), kinds_of(arm).value_counts()
    found = stats.frequencies(counts > 0, len(arm.independent))
    return found.assign(in_group=offered[counts.columns].values, mean_used=counts.mean().values)


def _agreements(arm: Arm) -> dict[str, stats.Estimate]:
    key = key_table(arm)
    sets = [tuple(key.columns[row]) for row in key.to_numpy(bool)]
    found = {"same_irreps": stats.agreement(sets)}
    if relabellings := known_relabellings(arm.setting("group")):
        classes = [canonical_set(names, relabellings) for names in sets]
        found["same_up_to_automorphism"] = stats.agreement(classes)
    if (used := used_table(arm)) is not None:
        found["same_used_irreps"] = stats.agreement(used.itertuples(index=False, name=None))
    return found


def _against_paper(arm: Arm, key: pd.DataFrame) -> AgainstPaper:
    rows = []
    for irrep, count in published.S5_KEY_COUNTS.items():
        theirs = np.arange(published.S5_RUNS) < count
        comparison = stats.compare_proportions(theirs, key[irrep])
        rows.append(
            {"irrep": irrep, "paper": count, "ours": key[irrep].sum()} | comparison._asdict()
        )
    table = pd.DataFrame(rows)
    return AgainstPaper(
        published.S5_RUNS,
        differences_from_source(arm.study, [arm.settings]),
        table.assign(p_holm=stats.holm(table.p)),
        stats.detectable_difference(theirs, key[irrep], level=SIGNIFICANT / len(rows)),
    )
