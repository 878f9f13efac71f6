"""The findings of the group study, in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._report import circuits, likeness, lottery, mechanisms
from repuniv_jax.groups._report.statistics import AgainstPaper, GroupStatistics, Mechanism
from repuniv_jax.study import SIGNIFICANT, Arm, interval, time_to_goal

_MOST_NAMED, _LONGEST_SET = 4, 10
_NEARLY_ALL, _NEARLY_ALL_LOGITS = 0.9, 0.99


def as_set(names: Sequence[str]) -> str:
    more = f", and {len(names) - _LONGEST_SET} more" * (len(names) > _LONGEST_SET)
    return "{" + ", ".join(names[:_LONGEST_SET]) + more + "}" if names else "none"


def percent(row: pd.Series) -> str:
    """The share in a row of statistics, with its interval."""
    return interval((row["share"], row["low"], row["high"]), ".0%")


def about_arm(arm: Arm, found: GroupStatistics) -> Iterator[str]:
    if shared := found.among_generalised:
        yield from mechanisms.sentences(arm.successful)
        yield from _about_irreps(shared)
        if mechanisms.has_verdicts(arm):
            yield from likeness.sentences(shared.same_solution, shared.same_circuits)
        yield from _about_logits(arm.successful)
        if shared.circuits is not None:
            yield from circuits.sentences(shared.circuits)
        if shared.neuron_prediction is not None:
            yield from lottery.prediction_sentences(shared.neuron_prediction)
    if found.grokking and found.grokking.events:
        yield time_to_goal(found.grokking, "grokked") + _spread_of_grok_steps(arm)
    if not arm.has_history:  # a sweep's user chose the architecture, and has the report's table
        unknown = [(x, why) for x, why in found.left_out.items() if "known" in why]
        yield from (f"Left out: {measures}, since {why}." for measures, why in unknown)


def kinds_side_by_side(found: Mapping[Arm, GroupStatistics]) -> Iterator[str]:
    described = {arm: x.among_generalised for arm, x in found.items() if x.among_generalised}
    for arm, mechanism in described.items() if len(described) <= _MOST_NAMED else ():
        counts = [
            f"{row.mean_used:.1f} of the {row.in_group} {row.feature}"
            for row in mechanism.kinds.itertuples()
        ]
        yield f"In {arm.label}, the average run uses {', '.join(counts)} irreps."


def _about_irreps(found: Mechanism) -> Iterator[str]:
    if found.runs == 1:
        is_all = ", which is all, as in a lookup table" * bool(found.irreps["count"].all())
        yield f"Its key irreps: {as_set(found.sets.features[0])}{is_all}."
        yield from _where_used_differs(found)
        return
    if (found.irreps["count"] == found.runs).all():
        yield "Every irrep is key in each of them, as in a lookup table, so that says little."
    elif found.irreps.share.mean() > _NEARLY_ALL and len(found.irreps) > _LONGEST_SET:
        yield "Nearly every irrep of the group is key in each, so their agreement says little."
    else:
        yield _agreement(found.universality)
        yield _sets(found)
    yield from _where_used_differs(found)
    if found.paper:
        yield _against_paper(found.paper)
    if found.init_against_split is not None:
        yield from _which_seed(found.init_against_split)


def _about_logits(arm: Arm) -> Iterator[str]:
    if "fve_equivariant" in arm.analysis:
        yield _about_equivariance(arm)
    if "distance_irrelevance" in arm.analysis:
        # Runs may be of both kinds, which a mean would hide.
        values = arm.column("distance_irrelevance")
        spread = " to ".join(dict.fromkeys(f"{x:.2f}" for x in (values.min(), values.max())))
        yield f"Distance irrelevance: {spread}. Low suggests the pizza algorithm, high the clock."


def _about_equivariance(arm: Arm) -> str:
    """Characters explain all of a lookup table's logits, so only what lies beyond is evidence."""
    characters, order = arm.column("fve_logits"), arm.setting("group").order
    share = f"Characters explain {interval(arm.mean('fve_logits'), '.0%')} of the logits"
    has_a_rest = characters < _NEARLY_ALL_LOGITS
    if not has_a_rest.any() or len(set(arm.setting("group").classes)) == order:
        return f"{share}. They explain all of a lookup table's too."
    excess = (arm.column("fve_equivariant") - characters)[has_a_rest] / (1 - characters[has_a_rest])
    return (
        f"{share}. Of the rest, {interval(stats.mean_interval(excess, 0, 1), '.0%')} is "
        f"equivariant, where chance gives {max(order**-2, 1e-4):.2%} or less."
    )


def _spread_of_grok_steps(arm: Arm) -> str:
    if np.isfinite(arm.column("grok_step")).sum() < 4:
        return ""
    steps = np.nanquantile(arm.column("grok_step"), [0, 0.25, 0.75, 1], method="nearest")
    first, lower, upper, last = (f"{step:,.0f}" for step in steps)
    return f" Grok steps: first {first}, quartiles {lower} and {upper}, last {last}."


def _sets(found: Mechanism) -> str:
    commonest, median = found.sets.iloc[0], found.median_key_irreps
    size = f"The median run has {median:g} key irrep{'s' * (median != 1)}"
    if commonest["count"] == 1:
        return f"{size}, and no two runs have the same set."
    if len(found.sets) == 1:
        return f"All {found.runs} have the same key irreps: {as_set(commonest['features'])}."
    return (
        f"{size}. Of {len(found.sets)} distinct sets the commonest is "
        f"{as_set(commonest['features'])}, in {commonest['count']} runs: {percent(commonest)}."
    )


def _where_used_differs(found: Mechanism) -> Iterator[str]:
    if found.used_irreps is None:
        return
    used = found.used_irreps.set_index("feature")
    if not (used.only_key.any() or used.only_used.any()):
        yield "Ablation confirms that the key irreps are the ones used."
    if used.only_key.any():
        yield f"Key, but not shown to be used: {_named(used.only_key)}."
    if used.only_used.any():
        yield f"Used, but below the paper's threshold for key: {_named(used.only_used)}."


def _named(runs_by_irrep: pd.Series) -> str:
    counts = runs_by_irrep[runs_by_irrep > 0].sort_values(ascending=False, kind="stable")
    named = [f"{irrep} in {runs} run{'s' * (runs > 1)}" for irrep, runs in counts.items()]
    rest = len(named) - _MOST_NAMED
    return ", ".join(named[:_MOST_NAMED]) + f", and {rest} more" * (rest > 0)


def _agreement(found: dict[str, stats.Estimate]) -> str:
    chance = interval(found["same_irreps"], ".0%")
    relabelled = found.get("same_up_to_automorphism")
    if relabelled and relabelled != found["same_irreps"]:
        chance += f", or {interval(relabelled, '.0%')} up to automorphisms"
    return f"The chance that two runs have the same key irreps is {chance}."


def _against_paper(found: AgainstPaper) -> str:
    theirs = f"that in the paper's {found.runs} seeds"
    if differing := " and ".join(found.irreps.irrep[found.irreps.p_holm < SIGNIFICANT]):
        verdict = f"The frequency of {differing} differs from {theirs}."
    else:
        verdict = (
            f"No irrep's frequency differs significantly from {theirs}, though a difference of "
            f"under {100 * min(1, found.detectable):.0f} points could go unseen."
        )
    if not found.recipe_differences:
        return verdict
    return f"{verdict} The recipe differs: {', '.join(found.recipe_differences)}."


def _which_seed(shares: pd.DataFrame) -> Iterator[str]:
    rows = shares[shares.outcome == "key irreps"].set_index("factor")
    if not rows.empty:
        yield (
            "Of the variance in which irreps are key, the initialisation explains "
            f"{percent(rows.loc['initialisation'])} and the split explains "
            f"{percent(rows.loc['split'])}, in a full cross of {rows.runs.iloc[0]} runs."
        )
