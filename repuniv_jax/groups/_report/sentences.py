"""The findings on one arm of the group study, in plain sentences."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY
from repuniv_jax.groups._report.statistics import AgainstPaper, GroupStatistics
from repuniv_jax.study import SIGNIFICANT, Arm, interval, time_to_goal

ACCURATE = f"at {GROK_ACCURACY:.0%} test accuracy or more"


def as_set(names: Sequence[str]) -> str:
    return "{" + ", ".join(names) + "}" if names else "none"


def percent(row: pd.Series) -> str:
    """The share in a row of statistics, with its interval."""
    return interval((row["share"], row["low"], row["high"]), ".0%")


def about_arm(arm: Arm, found: GroupStatistics) -> Iterator[str]:
    network = f"{arm.setting('group')} {arm.settings['model'].replace('mlp', 'MLP')}"
    if len(arm) == 1:
        yield f"{found.generalised} of 1 {network} ends {ACCURATE}."
    else:
        yield f"{found.generalised} of {len(arm)} {network}s end {ACCURATE}."
    if found.grokking:
        yield time_to_goal(found.grokking, "grokked")
    if found.grokking and found.grokking.events > 1:
        yield _spread_of_grok_steps(arm)
    if found.generalised + arm.diverged < len(arm):
        yield "A run that only memorises shows a little of most irreps, and they count as key."
    if len(arm) == 1:
        yield f"Its key irreps: {as_set(found.sets.features[0])}."
        return
    yield _sets(found)
    yield from _universality(found.universality)
    if found.paper:
        yield _against_paper(found.paper)
    if found.init_against_split is not None:
        yield from _which_seed(found.init_against_split)


def _spread_of_grok_steps(arm: Arm) -> str:
    steps = np.nanquantile(arm.column("grok_step"), [0, 0.25, 0.75, 1], method="nearest")
    first, lower, upper, last = (f"{step:,.0f}" for step in steps)
    return f"Grok steps: first {first}, quartiles {lower} and {upper}, last {last}."


def _sets(found: GroupStatistics) -> str:
    commonest, median = found.sets.iloc[0], f"{found.median_key_irreps:g}"
    if commonest["count"] == 1:
        return f"The median run has {median} key irreps, and no two runs have the same set."
    return (
        f"The median run has {median} key irreps. Of {len(found.sets)} distinct sets the commonest "
        f"is {as_set(commonest['features'])}, in {commonest['count']} runs: {percent(commonest)}."
    )


def _universality(found: dict[str, stats.Estimate]) -> Iterator[str]:
    shares = {name: interval(estimate, ".0%") for name, estimate in found.items()}
    if "gcr_explains" in shares:
        yield f"The GCR circuit explains {shares['gcr_explains']} of runs."
    chance = shares["same_irreps"]
    if "same_up_to_automorphism" in shares:
        chance += f", or {shares['same_up_to_automorphism']} up to automorphisms"
    yield f"Two runs pick the same irreps with chance {chance}."


def _against_paper(found: AgainstPaper) -> str:
    theirs = f"that in the paper's {found.runs} seeds"
    if differing := " and ".join(found.irreps.irrep[found.irreps.p_holm < SIGNIFICANT]):
        verdict = f"The frequency of {differing} differs from {theirs}."
    else:
        verdict = f"No irrep's frequency differs significantly from {theirs}."
    if not found.recipe_differences:
        return verdict
    return f"{verdict} Note that the recipe differs: {', '.join(found.recipe_differences)}."


def _which_seed(shares: pd.DataFrame) -> Iterator[str]:
    rows = shares[shares.outcome == "key irreps"].set_index("factor")
    if not rows.empty:
        yield (
            "Of the variance in which irreps are key, the initialisation explains "
            f"{percent(rows.loc['initialisation'])} and the split explains "
            f"{percent(rows.loc['split'])}."
        )
