"""Statistics of one arm of the group study."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._algebra.automorphisms import canonical_set, known_relabellings
from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY, KEY_THRESHOLD
from repuniv_jax.groups._report import published
from repuniv_jax.study import Arm, differences_from_source

TABLE_COLUMNS = (
    *("fve_embed_a", "fve_embed_b", "fve_unembed", "fve_hidden", "fve_hidden_ab", "fve_logits"),
    *("test_loss", "excluded_loss", "restricted_loss"),
)
_THRESHOLDS = (0.001, 0.002, KEY_THRESHOLD, 0.01, 0.02, 0.05, 0.1)
_MOST_RESTRICTED_LOSS, _LEAST_EXCLUDED_LOSS = 0.1, 1.0
_EARLY_SHARE_OF_MEDIAN = 0.1


@dataclass(frozen=True)
class AgainstPaper:
    runs: int
    recipe_differences: list[str]
    irreps: pd.DataFrame


@dataclass(frozen=True)
class GroupStatistics:
    """The keys of an arm in summary.json; docs/statistics.md explains each."""

    generalised: int
    irreps: pd.DataFrame
    sets: pd.DataFrame
    n_key_irreps: pd.DataFrame
    median_key_irreps: float
    co_occurrence: pd.DataFrame
    thresholds: pd.DataFrame
    universality: dict[str, stats.Estimate]
    same_solution: dict[str, stats.Estimate]
    means: dict[str, stats.Estimate]
    grokking: stats.Survival | None  # this and the next three need a history
    precedence: pd.DataFrame | None
    order_against_dimension: stats.Estimate | None
    prediction: pd.DataFrame | None
    init_against_split: pd.DataFrame | None  # for a crossed design
    paper: AgainstPaper | None  # for S5 MLPs


def irreps_of(arm: Arm) -> list[str]:
    """The group's non-trivial irreps."""
    return arm.setting("group").irrep_names[1:]


def by_irrep(arm: Arm, variable: str) -> pd.DataFrame:
    """A row for each run. Unlike `arm.analysis`, it has a variable that is all NaN too."""
    return (
        arm.results.analysis[variable].sel(run=list(arm.runs.run), irrep=irreps_of(arm)).to_pandas()
    )


def key_table(arm: Arm) -> pd.DataFrame:
    return by_irrep(arm, "similarity") > KEY_THRESHOLD


def has_generalised(arm: Arm) -> np.ndarray:
    return arm.column("test_acc") >= GROK_ACCURACY


def is_the_papers_problem(arm: Arm) -> bool:
    """Whether it is S5 and the MLP, for which the paper has 50 seeds."""
    return arm.settings["model"] == "mlp" and set(irreps_of(arm)) == set(published.S5_KEY_COUNTS)


def table_means(arms: Sequence[Arm]) -> pd.DataFrame:
    """The paper's table: means over each arm's runs."""
    return pd.DataFrame(
        {arm.name: arm.runs.reindex(columns=list(TABLE_COLUMNS)).mean() for arm in arms}
    ).T


def statistics(arm: Arm) -> GroupStatistics:
    key, times = key_table(arm), by_irrep(arm, "learned_at")
    dimensions = by_irrep(arm, "dimension").iloc[0].to_dict()
    averaged = (*TABLE_COLUMNS, "coset_excess", "untrained_coset_excess")
    return GroupStatistics(
        generalised=int(has_generalised(arm).sum()),
        irreps=stats.frequencies(key),
        sets=stats.set_frequencies(key),
        n_key_irreps=stats.size_frequencies(key),
        median_key_irreps=key.sum(axis=1).median(),
        co_occurrence=stats.co_occurrence(key),
        thresholds=stats.threshold_sensitivity(by_irrep(arm, "similarity"), _THRESHOLDS),
        universality=_universality(arm, key),
        same_solution=_same_solution(arm),
        means={x: stats.mean_interval(arm.column(x)) for x in averaged if x in arm.runs},
        grokking=_grokking(arm) if arm.has_history else None,
        precedence=stats.precedence(times) if arm.has_history else None,
        order_against_dimension=stats.order_correlation(times, dimensions)
        if arm.has_history
        else None,
        prediction=_prediction(arm, key) if arm.has_history else None,
        init_against_split=_init_against_split(arm, key) if arm.is_crossed else None,
        paper=_against_paper(arm, key) if is_the_papers_problem(arm) else None,
    )


def _grokking(arm: Arm) -> stats.Survival:
    return stats.survival(arm.column("grok_step"), arm.column("final_step"))


def _universality(arm: Arm, key: pd.DataFrame) -> dict[str, stats.Estimate]:
    sets = [tuple(key.columns[row]) for row in key.to_numpy(bool)]
    found = {"same_irreps": stats.agreement(sets)}
    if relabellings := known_relabellings(arm.setting("group")):
        classes = [canonical_set(names, relabellings) for names in sets]
        found["same_up_to_automorphism"] = stats.agreement(classes)
    if "restricted_loss" in arm.runs:
        suffices = arm.column("restricted_loss") < _MOST_RESTRICTED_LOSS
        is_needed = arm.column("excluded_loss") > _LEAST_EXCLUDED_LOSS
        found["gcr_explains"] = stats.wilson(
            np.sum(has_generalised(arm) & suffices & is_needed), len(arm)
        )
    return found


def _same_solution(arm: Arm) -> dict[str, stats.Estimate]:
    """Means over disjoint pairs of runs, which are independent where all pairs are not."""
    found = {}
    for prefix in ("", "untrained_"):
        if f"{prefix}cka" in arm.analysis:
            cka = arm.analysis[f"{prefix}cka"].to_pandas()
            names = [name for name in cka.index if name in cka.columns]
            pairs = zip(names[::2], names[1::2], strict=False)
            found[f"{prefix}cka"] = stats.mean_interval([cka.at[pair] for pair in pairs])
        if f"{prefix}barrier" in arm.analysis:
            for kind, heights in arm.analysis[f"{prefix}barrier"].to_pandas().items():
                found[f"{prefix}barrier_{kind}"] = stats.mean_interval(heights)
    return found


def _prediction(arm: Arm, key: pd.DataFrame) -> pd.DataFrame:
    """Whether an irrep's presence at step 0, or its early similarity, foretells that it is key."""
    horizon = min(_grokking(arm).median.value, arm.column("final_step").max())
    early = arm.metrics.similarity.sel(step=_EARLY_SHARE_OF_MEDIAN * horizon, method="ffill")
    sound = ~arm.runs.diverged.to_numpy(bool) | arm.is_crossed  # a crossed design must stay whole
    inits = np.array([init for init, _ in arm.seeds])[sound]
    rows = []
    for irrep in irreps_of(arm):
        sources = {"early similarity": (int(early.step), early.sel(irrep=[irrep]).values)}
        if "initial_share" in arm.analysis:
            initial = arm.metrics.similarity.sel(step=0, irrep=[irrep]).values
            shares = arm.analysis.initial_share.sel(irrep=irrep).values
            sources["initial weights"] = (0, np.hstack([initial, shares]))
        for source, (step, features) in sources.items():
            found = stats.cross_validated_auc(features[sound], key[irrep].values[sound], inits)
            rows += [(irrep, source, step, *found)] if found else []
    columns = ["irrep", "predictor", "step", "auc", "chance_low", "chance_high", "p"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(p_holm=stats.holm(table.p))


def _init_against_split(arm: Arm, key: pd.DataFrame) -> pd.DataFrame:
    shape = len({init for init, _ in arm.seeds}), len({split for _, split in arm.seeds})
    outcomes = {
        "key irreps": key.to_numpy(float),
        "similarities": by_irrep(arm, "similarity").to_numpy(),
        "grok step": np.fmin(arm.column("grok_step"), arm.column("final_step")),
        **{irrep: key[irrep].to_numpy(float) for irrep in irreps_of(arm)},
    }
    rows = []
    for outcome, values in outcomes.items():
        if found := stats.variance_shares(values.reshape(*shape, -1)):
            rows.append((outcome, "initialisation", *found.rows, found.p_rows))
            rows.append((outcome, "split", *found.columns, found.p_columns))
    table = pd.DataFrame(rows, columns=["outcome", "factor", "share", "low", "high", "p"])
    return table.assign(p_holm=stats.holm(table.p))


def _against_paper(arm: Arm, key: pd.DataFrame) -> AgainstPaper:
    rows = []
    for irrep, count in published.S5_KEY_COUNTS.items():
        comparison = stats.compare_proportions(np.arange(published.S5_RUNS) < count, key[irrep])
        rows.append(
            {"irrep": irrep, "paper": count, "ours": key[irrep].sum()} | comparison._asdict()
        )
    table = pd.DataFrame(rows)
    differences = differences_from_source(arm.study, [arm.settings])
    return AgainstPaper(published.S5_RUNS, differences, table.assign(p_holm=stats.holm(table.p)))
