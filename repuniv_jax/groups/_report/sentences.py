"""The findings of the group study, in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._report import lottery, mechanisms
from repuniv_jax.groups._report.features import by_irrep, has_test_pairs, used_table
from repuniv_jax.groups._report.statistics import AgainstPaper, GroupStatistics, Mechanism
from repuniv_jax.study import SIGNIFICANT, Arm, interval, listed, time_to_goal

_MOST_NAMED, _LONGEST_SET = 4, 10
_NEARLY_ALL, _NEARLY_ALL_LOGITS = 0.9, 0.99
_PHASES = ("memorisation_end", "circuit_formation_end", "cleanup_end")


def as_set(names: Sequence[str]) -> str:
    more = [f"{len(names) - _LONGEST_SET} more"] * (len(names) > _LONGEST_SET)
    return listed([*names[:_LONGEST_SET], *more]) or "none"


def percent(row: pd.Series) -> str:
    """The share in a row of statistics, with its interval."""
    return interval((row["share"], row["low"], row["high"]), ".0%")


def answer(arm: Arm, found: Mechanism) -> Iterator[str]:
    """For the top of a report on runs that all generalised."""
    yield from mechanisms.answer([arm])
    sets = found.sets if found.used_sets is None else found.used_sets
    commonest = as_set(sets.features[0])
    if not sets.features.map(len).any() or _says_little(found):
        return
    if found.runs == 1:
        yield f"Its irreps are: {commonest}."
    elif len(sets) == 1:
        yield f"All {found.runs} choose the same irreps: {commonest}."
    elif len(sets) == found.runs:
        yield "No two of them choose exactly the same irreps."
    else:
        agreement = found.universality.get("same_used_irreps", found.universality["same_irreps"])
        chance = f": two of them pick exactly the same set {interval(agreement, '.0%')} of the time"
        yield (
            f"They do not all choose the same irreps{chance * bool(np.isfinite(agreement.value))}."
        )


def about_choices(arms: Sequence[Arm]) -> Iterator[str]:
    """For several arms, of runs that all generalised."""
    chosen = [x for arm in arms if len(arm) > 1 and (x := used_table(arm)) is not None]
    if differing := sum(len(used.drop_duplicates()) > 1 for used in chosen):
        yield f"In {differing} of {len(chosen)} arms, the runs do not all choose the same irreps."


def about_grokking(arm: Arm, found: GroupStatistics) -> Iterator[str]:
    if found.grokking and found.grokking.events:
        yield time_to_goal(found.grokking, "grokked")
        if found.grokking.events > 1:
            first, last = np.nanquantile(arm.column("grok_step"), [0, 1])
            yield f"The first did so at step {first:,.0f}, and the last at step {last:,.0f}."


def about_wrong_labels(arm: Arm) -> Iterator[str]:
    if "corrupted_label_acc" in arm.analysis:
        taught, true = (interval(arm.mean(f"corrupted_{x}_acc"), ".0%") for x in ("label", "true"))
        yield (
            f"{arm.setting('label_noise'):.0%} of the training pairs had a wrong label. At the "
            f"end, the networks repeat that label for {taught} of those pairs, and give the true "
            f"answer for {true}."
        )


def about_use(found: Mechanism) -> Iterator[str]:
    if found.used_irreps is None:
        return
    used = found.used_irreps.set_index("feature")
    yield (
        "An irrep counts as used if some neurons work in it, and removing it clearly raises the "
        "loss. An irrep can be key without being used."
    )
    if not (used.only_key.any() or used.only_used.any()):
        yield "Here the key irreps are exactly the ones that are used."
    if used.only_key.any():
        yield f"These are key, but not shown to be used: {_named(used.only_key)}."
    if used.only_used.any():
        yield f"These are used, but too faint to be key: {_named(used.only_used)}."


def about_ablations(arm: Arm) -> Iterator[str]:
    if "ablated_loss" in arm.analysis:
        loss = arm.analysis.ablated_loss.median("run").to_series()
        yield (
            f"The median run has a loss of {loss.baseline:.2g} on all pairs. With its key irreps "
            f"removed from its logits, that becomes {loss.logits_removed:.2g}. With nothing but "
            f"those irreps, it is {loss.logits_only:.2g}."
        )


def about_logits(arm: Arm) -> Iterator[str]:
    if "fve_equivariant" in arm.analysis:
        yield from _about_characters(arm)
    if "distance_irrelevance" in arm.analysis:
        # Runs may be of both kinds, which a mean would hide.
        values = arm.column("distance_irrelevance")
        spread = " to ".join(dict.fromkeys(f"{x:.2f}" for x in (values.min(), values.max())))
        yield (
            "Zhong et al. (2023) describe two ways to add in a cyclic group. In their pizza "
            "algorithm the right answer's logit depends on a - b, and in their clock it does not. "
            f"On a scale from 0 for the pizza to 1 for the clock, these runs are at {spread}."
        )


def _about_characters(arm: Arm) -> Iterator[str]:
    """Characters explain all of a lookup table's logits, so only what lies beyond is evidence."""
    characters, order = arm.column("fve_logits"), arm.setting("group").order
    yield (
        f"The paper's formula, which is made of characters, explains "
        f"{interval(arm.mean('fve_logits'), '.0%')} of the logits. That alone is no evidence, "
        "since it explains all of a lookup table's logits too."
    )
    has_a_rest = characters < _NEARLY_ALL_LOGITS
    if has_a_rest.any() and len(set(arm.setting("group").classes)) < order:
        excess = (arm.column("fve_equivariant") - characters)[has_a_rest] / (
            1 - characters[has_a_rest]
        )
        yield (
            f"Of the rest, {interval(stats.mean_interval(excess, 0, 1), '.0%')} follows the wider "
            "pattern that Wu et al. (2024) predict from the circuits. By chance it would be "
            f"{max(order**-2, 1e-4):.2%} or less."
        )


def about_agreement(found: Mechanism) -> Iterator[str]:
    if _says_little(found):
        yield "Nearly every irrep is key in every run, as in a lookup table, so that says little."
    else:
        chance, commonest = found.universality["same_irreps"], found.sets.iloc[0]
        if np.isfinite(chance.value):
            yield (
                f"Two runs have exactly the same key irreps {interval(chance, '.0%')} of the time."
            )
        if (
            renamed := found.universality.get("same_up_to_automorphism", chance)
        ).value > chance.value:
            yield (
                "Some irreps turn into each other when the group's elements are renamed. If those "
                f"count as the same, it is {interval(renamed, '.0%')}."
            )
        if 1 < commonest["count"] < found.runs:
            yield (
                f"There are {len(found.sets)} different sets. The commonest is "
                f"{as_set(commonest['features'])}, in {commonest['count']} of the {found.runs} "
                "runs."
            )
    if found.paper:
        yield from _against_paper(found.paper)


def about_phases(arm: Arm) -> Iterator[str]:
    if "cleanup_end" not in arm.runs or not (arm.has_history and has_test_pairs(arm)):
        return
    yield (
        "The paper describes three phases. A network first memorises its training pairs. It then "
        "forms a circuit, which does not yet show in its answers. Last, it cleans away what it "
        "had memorised."
    )
    ends = arm.runs[list(_PHASES)].dropna()
    if len(ends):
        steps = listed([f"{step:,.0f}" for step in ends.median()])
        yield (
            f"{len(ends)} of {len(arm)} runs go through all three, which typically end at steps "
            f"{steps}."
        )
    else:
        yield "No run here has all three in that order."


def about_order(arm: Arm) -> Iterator[str]:
    steps = by_irrep(arm, "learned_at") if arm.has_history else pd.DataFrame()
    common = steps.loc[:, steps.count() > len(arm) / 4].median().sort_values().head(_MOST_NAMED)
    if len(common):
        named = listed([f"{irrep} at step {step:,.0f}" for irrep, step in common.items()])
        yield f"The runs that learn them typically learn {named}."


def about_foresight(found: Mechanism) -> Iterator[str]:
    if found.neuron_prediction is not None:
        yield from lottery.prediction_sentences(found.neuron_prediction)
    if (shares := found.init_against_split) is None:
        return
    rows = shares[shares.outcome == "key irreps"].set_index("factor")
    if not rows.empty:
        yield (
            f"The first weights explain {percent(rows.loc['initialisation'])} of the differences "
            f"in key irreps between {rows.runs.iloc[0]} runs. The choice of training pairs "
            f"explains {percent(rows.loc['split'])}."
        )


def kinds_side_by_side(found: Mapping[Arm, GroupStatistics]) -> Iterator[str]:
    described = {arm: x.among_generalised for arm, x in found.items() if x.among_generalised}
    for arm, mechanism in described.items() if len(described) <= _MOST_NAMED else ():
        used, offered = mechanism.kinds[["mean_used", "in_group"]].sum()
        yield (
            f"In {arm.label}, the average run uses {used:.1f} of its group's {offered:.0f} irreps."
        )


def _says_little(found: Mechanism) -> bool:
    shares = (found.irreps if found.used_irreps is None else found.used_irreps).share
    if found.used_irreps is None and shares.eq(1).all():
        return True
    return bool(shares.mean() > _NEARLY_ALL and len(shares) > _LONGEST_SET)


def _named(runs_by_irrep: pd.Series) -> str:
    counts = runs_by_irrep[runs_by_irrep > 0].sort_values(ascending=False, kind="stable")
    named = [f"{irrep} in {runs} run{'s' * (runs > 1)}" for irrep, runs in counts.items()]
    rest = len(named) - _MOST_NAMED
    return listed(named[:_MOST_NAMED] + [f"{rest} more"] * (rest > 0))


def _against_paper(found: AgainstPaper) -> Iterator[str]:
    theirs = f"in the paper's {found.runs} runs"
    if differing := listed(list(found.irreps.irrep[found.irreps.p_holm < SIGNIFICANT])):
        yield f"How often {differing} is key differs significantly from how often it is {theirs}."
    else:
        yield (
            f"No irrep is significantly more or less common than {theirs}, though a gap of under "
            f"{100 * min(1, found.detectable):.0f} percentage points could go unseen."
        )
    if found.recipe_differences:
        yield f"These settings differ from the paper's: {listed(found.recipe_differences)}."
