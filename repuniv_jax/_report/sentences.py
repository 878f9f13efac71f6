"""The findings in plain sentences."""

import pandas as pd

from repuniv_jax._report.arms import Arm
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.formats import SIGNIFICANT, change, time_to_goal

_MOST_COMPARISONS_NAMED = 3


def about_arm(arm: Arm, findings: Findings) -> list[str]:
    sentences = list(arm.reporter.sentences(arm, findings.own[arm]))
    if arm in findings.times_to_goal:
        sentences.insert(0, time_to_goal(findings.times_to_goal[arm], str(arm.goal_verb)))
    if arm.diverged:
        sentences.insert(1, f"{arm.diverged} of {len(arm)} diverged, and stay in the counts.")
    if arm.is_crossed:
        sentences.append(
            "In a crossed design runs share seeds, so intervals that treat them as independent "
            "are too narrow."
        )
    return sentences


def about_many(findings: Findings) -> list[str]:
    """A few sentences in place of each arm's, when there are too many to read."""
    runs = pd.concat([arm.runs.assign(arm=arm.name) for arm in findings.arms], ignore_index=True)
    sentences = [f"There are {len(runs)} runs in {len(findings.arms)} arms."]
    if diverged := runs.diverged.sum():
        sentences.append(f"{diverged} diverged, and stay in the counts.")
    for reporter in findings.by_reporter:
        for name, (subject, style) in reporter.ranges.items():
            if name in runs and runs[name].notna().any():
                least, most = runs.loc[runs[name].idxmin()], runs.loc[runs[name].idxmax()]
                sentences.append(
                    f"{subject} ranges from {least[name]:{style}} ({least['arm']}) to "
                    f"{most[name]:{style}} ({most['arm']})."
                )
    return sentences


def across_arms(findings: Findings) -> list[str]:
    sentences: list[str] = []
    for reporter, own in findings.by_reporter.items():
        if len(own) > 1:
            sentences += reporter.pooled_sentences(own)
    tested = findings.comparisons.dropna(subset="p_holm")
    if tested.empty:
        return sentences
    clear = tested[tested.p_holm < SIGNIFICANT].sort_values("p_holm", kind="stable")
    sentences.append(
        f"Of {len(tested)} comparisons between arms, {len(clear)} "
        f"{'is' if len(clear) == 1 else 'are'} significant at {SIGNIFICANT:.0%} after Holm's "
        "correction."
    )
    for row in clear.head(_MOST_COMPARISONS_NAMED).itertuples():
        size = change((row.difference, row.low, row.high))
        sentences.append(f"From {row.first} to {row.second}, {row.outcome} changes by {size}.")
    return sentences
