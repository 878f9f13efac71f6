"""Statistics of one arm of the SUBLEQ study."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.study import Arm
from repuniv_jax.subleq._report.mistakes import mistakes
from repuniv_jax.subleq._report.networks import starts_untrained
from repuniv_jax.subleq._report.places import Agreement, agreements
from repuniv_jax.subleq._settings import GOOD_ACCURACY

_SHARES = (
    "step_acc",
    "k_off",
    "k_off_init",
    "k_off_inputs",
    "s_off",
    "s_off_init",
    "quadratic_fit",
    "pointer_attention",
    "probe_r2",
    "probe_r2_init",
)
LEAST_ATTENTION_NAMED = 0.3


@dataclass(frozen=True)
class Mechanism:
    """Of the runs that learned the step. The keys that may be None need the analysis."""

    means: dict[str, stats.Estimate]
    trained_against_untrained: dict[str, stats.Comparison]
    constructed: dict[str, float] | None = None
    levels: dict[str, float] | None = None
    lowest_accuracy_on_path: dict[str, stats.Estimate] | None = None
    mistakes: pd.DataFrame | None = None
    agreement: dict[str, Agreement] | None = None


@dataclass(frozen=True)
class SubleqStatistics:
    """The keys of an arm in summary.json: how well its runs compute, and how."""

    means: dict[str, stats.Estimate]
    mistakes: pd.DataFrame | None
    among_learned: Mechanism | None


def has_learned(arm: Arm) -> np.ndarray:
    return arm.column("step_acc") >= GOOD_ACCURACY


def statistics(arm: Arm) -> SubleqStatistics:
    learned = _mechanism(arm.successful) if arm.successful else None
    return SubleqStatistics(_means(arm, ["step_acc"]), _mistakes(arm), learned)


def _means(arm: Arm, shares: Sequence[str]) -> dict[str, stats.Estimate]:
    arm = arm.independent
    means = {name: _mean(arm.column(name), 1) for name in shares if name in arm.runs}
    if "programs_passed" in arm.runs:
        means["programs_passed"] = _mean(arm.column("programs_passed"), programs_tried(arm))
    return means


def _mistakes(arm: Arm) -> pd.DataFrame | None:
    return mistakes(arm) if "states_wrong" in arm.analysis else None


def _mechanism(arm: Arm) -> Mechanism:
    means = _means(arm, _SHARES)
    if "k_off_of" not in arm.analysis:
        return Mechanism(means, against_untrained([arm]))
    sound = arm.where(~arm.runs.diverged.to_numpy())
    built, lowest = arm.analysis.sel(network="constructed").isel(run=0), None
    if "path_acc" in arm.analysis:
        by_path = arm.analysis.path_acc.min("fraction").to_pandas()
        lowest = {str(path): _mean(accuracies, 1) for path, accuracies in by_path.items()}
    return Mechanism(
        means,
        against_untrained([arm]),
        constructed={name: built[f"{name}_of"].item() for name in ("k_off", "s_off")},
        levels={name: arm.column(name)[0] for name in ("welch_bound", "k_off_random")},
        lowest_accuracy_on_path=lowest,
        mistakes=_mistakes(arm),
        agreement=agreements(sound) if sound and "probe_of" in sound.analysis else None,
    )


def programs_tried(arm: Arm) -> int:
    return arm.results.analysis.sizes["program"]


def against_untrained(arms: Sequence[Arm]) -> dict[str, stats.Comparison]:
    """The change from the initial weights. Networks that share their seed count as one."""
    seeds = [seed for arm in arms for seed, _ in arm.seeds]

    def pooled(name: str) -> np.ndarray:
        values = pd.Series(np.concatenate([arm.column(name) for arm in arms]))
        is_sound = ~np.concatenate([arm.runs.diverged for arm in arms])
        return values.where(is_sound).groupby(np.array(seeds)).mean().to_numpy()

    return {
        name: stats.compare_means(pooled(f"{name}_init"), pooled(name), paired=True)
        for name in ("k_off", "s_off")
        if all(name in arm.runs for arm in arms)
    }


def computers(arms: Iterable[Arm]) -> list[Arm]:
    """The arms that were taught to compute, from untrained weights."""
    return [x for x in arms if x and x.settings["instruction"] != "reverse" and starts_untrained(x)]


def changes_in_computers(arms: Iterable[Arm]) -> dict[str, stats.Comparison]:
    chosen = computers(arms)
    return against_untrained(chosen) if chosen else {}


def role_table(arm: Arm, run: str) -> pd.DataFrame:
    """Who reads what from where in one network, and the accuracy without that head."""
    own, rows = arm.analysis.sel(run=run), []
    attention = own.head_attention.to_series()
    for (layer, head, role), paid in attention[attention >= LEAST_ATTENTION_NAMED].items():
        at = own.sel(layer=layer, head=head, role=role)
        rows.append((layer, head, role, at.head_source.item(), paid, at.ablated_acc.item()))
    return pd.DataFrame(
        rows, columns=["layer", "head", "reads", "from", "attention", "acc_without"]
    )


def _mean(values: np.ndarray, most: float) -> stats.Estimate:
    """A held-out R^2 can be a little below 0."""
    return stats.mean_interval(np.maximum(values, 0), 0, most)
