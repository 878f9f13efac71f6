"""Statistics of one arm of the group study."""

from typing import Any

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax._config.differences import differences_of
from repuniv_jax._findings import published
from repuniv_jax._findings.arms import Arm
from repuniv_jax.groups._automorphisms import canonical_set, known_relabellings
from repuniv_jax.groups._definitions import GROK_ACCURACY, KEY_THRESHOLD
from repuniv_jax.stats._features import feature_sets

TABLE_COLUMNS = (
    *("fve_embed_a", "fve_embed_b", "fve_unembed", "fve_hidden", "fve_hidden_ab", "fve_logits"),
    *("test_loss", "excluded_loss", "restricted_loss"),
)
_THRESHOLDS = (0.001, 0.002, KEY_THRESHOLD, 0.01, 0.02, 0.05, 0.1)
_MOST_RESTRICTED_LOSS, _LEAST_EXCLUDED_LOSS = 0.1, 1.0
_EARLY_SHARE_OF_MEDIAN = 0.1


def key_table(arm: Arm) -> pd.DataFrame:
    return arm.by_irrep("similarity") > KEY_THRESHOLD


def grokking(arm: Arm) -> Any:
    return stats.survival(arm.column("grok_step"), arm.column("final_step"))


def paper_table(arms: list[Arm]) -> pd.DataFrame:
    """The paper's table: means over each arm's runs."""
    return pd.DataFrame(
        {arm.name: arm.runs.reindex(columns=list(TABLE_COLUMNS)).mean() for arm in arms}
    ).T


def statistics(arm: Arm) -> dict[str, Any]:
    key, generalised = key_table(arm), arm.column("test_acc") >= GROK_ACCURACY
    found = {
        "generalised": int(generalised.sum()),
        "irreps": stats.frequencies(key),
        "sets": stats.set_frequencies(key),
        "n_key_irreps": stats.size_frequencies(key),
        "median_key_irreps": key.sum(axis=1).median(),
        "co_occurrence": stats.co_occurrence(key),
        "thresholds": stats.threshold_sensitivity(arm.by_irrep("similarity"), _THRESHOLDS),
        "universality": _universality(arm, key, generalised),
        "same_solution": _same_solution(arm),
        "means": {
            name: stats.mean_interval(arm.column(name))
            for name in (*TABLE_COLUMNS, "coset_excess", "untrained_coset_excess")
            if name in arm.runs
        },
    }
    if arm.has_history:
        times, dimensions = arm.by_irrep("learned_at"), arm.by_irrep("dimension").iloc[0]
        found |= {
            "grokking": grokking(arm),
            "precedence": stats.precedence(times),
            "order_against_dimension": stats.order_correlation(times, dimensions.to_dict()),
            "prediction": _prediction(arm, key),
        }
    if arm.is_crossed:
        found["init_against_split"] = _init_against_split(arm, key)
    if published.is_s5_mlp(arm):
        found["paper"] = _against_paper(arm, key)
    return found


def _universality(arm: Arm, key: pd.DataFrame, generalised: np.ndarray) -> dict[str, Any]:
    sets = feature_sets(key)
    found = {"same_irreps": stats.agreement(sets)}
    if relabellings := known_relabellings(arm.group):
        classes = [canonical_set(names, relabellings) for names in sets]
        found["same_up_to_automorphism"] = stats.agreement(classes)
    if "restricted_loss" in arm.runs:
        suffices = arm.column("restricted_loss") < _MOST_RESTRICTED_LOSS
        is_needed = arm.column("excluded_loss") > _LEAST_EXCLUDED_LOSS
        found["gcr_explains"] = stats.wilson(np.sum(generalised & suffices & is_needed), len(arm))
    return found


def _same_solution(arm: Arm) -> dict[str, Any]:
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
    horizon = min(grokking(arm).median.value, arm.column("final_step").max())
    early = arm.metrics.similarity.sel(step=_EARLY_SHARE_OF_MEDIAN * horizon, method="ffill")
    sound = ~arm.runs.diverged.to_numpy(bool) | arm.is_crossed  # a crossed design must stay whole
    inits = np.array([init for init, _ in arm.seeds])[sound]
    rows = []
    for irrep in arm.irreps:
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
        "similarities": arm.by_irrep("similarity").to_numpy(),
        "grok step": np.fmin(arm.column("grok_step"), arm.column("final_step")),
        **{irrep: key[irrep].to_numpy(float) for irrep in arm.irreps},
    }
    rows = []
    for outcome, values in outcomes.items():
        if found := stats.variance_shares(values.reshape(*shape, -1)):
            rows.append((outcome, "initialisation", *found.rows, found.p_rows))
            rows.append((outcome, "split", *found.columns, found.p_columns))
    table = pd.DataFrame(rows, columns=["outcome", "factor", "share", "low", "high", "p"])
    return table.assign(p_holm=stats.holm(table.p))


def _against_paper(arm: Arm, key: pd.DataFrame) -> dict[str, Any]:
    rows = []
    for irrep, count in published.S5_KEY_COUNTS.items():
        comparison = stats.compare_proportions(np.arange(published.S5_RUNS) < count, key[irrep])
        rows.append(
            {"irrep": irrep, "paper": count, "ours": key[irrep].sum()} | comparison._asdict()
        )
    table = pd.DataFrame(rows)
    return {
        "runs": published.S5_RUNS,
        "recipe_differences": differences_of("group", [arm.settings]),
        "irreps": table.assign(p_holm=stats.holm(table.p)),
    }
