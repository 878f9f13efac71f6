"""The keys of an arm in summary.json, which docs/statistics.md explains."""

from dataclasses import dataclass

import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._analysis.outcomes import Outcome


@dataclass(frozen=True)
class AgainstPaper:
    runs: int
    recipe_differences: list[str]
    irreps: pd.DataFrame
    detectable: float


@dataclass(frozen=True, kw_only=True)
class AmongGeneralised:
    """What the runs that generalised have in common."""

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
    mechanisms: dict[str, int] | None = None  # this and the next two need the analysis
    used_irreps: pd.DataFrame | None = None
    used_sets: pd.DataFrame | None = None
    precedence: pd.DataFrame | None = None  # this and the next two need a history
    order_against_dimension: stats.Estimate | None = None
    prediction: pd.DataFrame | None = None
    init_against_split: pd.DataFrame | None = None  # for a crossed design
    paper: AgainstPaper | None = None  # for S5 MLPs
    circuits: pd.DataFrame | None = None  # this and the next two are for one-layer MLPs
    same_circuits: pd.DataFrame | None = None
    neuron_prediction: pd.DataFrame | None = None


@dataclass(frozen=True)
class GroupStatistics:
    generalised: int
    outcomes: dict[Outcome, int]
    grokking: stats.Survival | None
    among_generalised: AmongGeneralised | None
    left_out: dict[str, str]  # measures that do not apply, with the reasons
