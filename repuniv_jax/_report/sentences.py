"""The findings in plain sentences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from repuniv_jax._report.arms import Arm
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.formats import SIGNIFICANT, bounded_change, size_text, time_to_goal
from repuniv_jax._report.grids import Grid

MOST_ARMS_DESCRIBED = 4
_MOST_COMPARISONS_NAMED = 3
_MOST_LEVELS_NAMED = 8


def opening(findings: Findings) -> list[str]:
    """What the report and the terminal begin with. The first sentence is the headline."""
    if len(findings.arms) == 1:
        return about_arm(findings.arms[0], findings)
    by_reporter = findings.by_reporter
    sentences = [x for reporter, own in by_reporter.items() for x in reporter.verdict(own)]
    if findings.grid:
        sentences += _about_grid(findings.grid, findings.arms)
    elif len(findings.arms) > MOST_ARMS_DESCRIBED:
        sentences += _about_many(findings)
    for reporter, own in by_reporter.items():
        if len(own) > 1:
            sentences += reporter.pooled_sentences(own)
    return [*sentences, *_about_comparisons(findings.fair_comparisons)]


def about_arm(arm: Arm, findings: Findings) -> list[str]:
    sentences = list(arm.reporter.verdict({arm: findings.own[arm]}))
    if arm in findings.times_to_goal:
        sentences.append(time_to_goal(findings.times_to_goal[arm], str(arm.goal_verb)))
    sentences += arm.reporter.sentences(arm, findings.own[arm])
    if len(arm.independent) < len(arm):
        sentences.append(
            f"These runs share seeds, so tests take only {len(arm.independent)} that share none, "
            "and intervals are as wide as for that many."
        )
    return sentences


def _about_grid(grid: Grid, arms: list[Arm]) -> Iterator[str]:
    if all(arm.success for arm in arms):
        yield from _successes_along(grid.axes, arms)
    for response, style in grid.styles.items():
        own = grid.points[(grid.points.response == response) & np.isfinite(grid.points.value)]
        if own.value.nunique() > 1 and not style.endswith("%"):
            yield _range(f"The {response}", own.set_index("arm").value, style)


def _successes_along(axes: list[str], arms: list[Arm]) -> Iterator[str]:
    counts = pd.DataFrame(
        [arm.swept | {"_runs": len(arm), "_successful": len(arm.successful)} for arm in arms]
    )
    if not (arms[0].success and 0 < counts._successful.sum() < counts._runs.sum()):
        return
    for axis in axes:
        by_level = counts.groupby(axis)[["_successful", "_runs"]].sum()
        if len(by_level) <= _MOST_LEVELS_NAMED:
            parts = [f"{count} of {runs} at {x:g}" for x, count, runs in by_level.itertuples()]
            yield f"Runs that {arms[0].success.verb}, by {axis}: {', '.join(parts)}."


def _about_many(findings: Findings) -> Iterator[str]:
    """A few sentences in place of each arm's, when there are too many to read."""
    yield f"There are {sum(map(len, findings.arms))} runs in {len(findings.arms)} arms."
    for reporter, own in findings.by_reporter.items():
        for name, (subject, style) in reporter.ranges.items():
            arms = [arm.successful if reporter.is_mechanism(name) else arm for arm in own]
            by_arm = [pd.Series(x.column(name), [x.name] * len(x)) for x in arms if name in x.runs]
            if by_arm and (values := pd.concat(by_arm).dropna()).nunique() > 1:
                yield _range(subject, values, style)


def _range(subject: str, by_arm: pd.Series, style: str) -> str:
    return (
        f"{subject} ranges from {by_arm.min():{style}} ({by_arm.idxmin()}) to "
        f"{by_arm.max():{style}} ({by_arm.idxmax()})."
    )


def _about_comparisons(comparisons: pd.DataFrame) -> Iterator[str]:
    tested = comparisons.dropna(subset="p_holm")
    if tested.empty:
        return
    is_clear = tested.p_holm < SIGNIFICANT
    count = is_clear.sum()
    yield (
        f"Of {len(tested)} comparison{'s' * (len(tested) > 1)} between arms, {count or 'none'} "
        f"{'are' if count > 1 else 'is'} significant at {SIGNIFICANT:.0%} after Holm's correction."
    )
    clearest = tested[is_clear].sort_values("p_holm", kind="stable").head(_MOST_COMPARISONS_NAMED)
    for row in clearest.to_dict("records"):
        yield (
            f"From {row['first']} to {row['second']}, {row['outcome']} changes by "
            f"{bounded_change(row)}."
        )
    if count < len(tested):
        yield from _what_could_be_found(tested[~is_clear], "The others" if count else "They")


def _what_could_be_found(unclear: pd.DataFrame, subject: str) -> Iterator[str]:
    sizes = unclear.groupby("outcome", sort=False).detectable.min().dropna()
    are_shares = set(unclear.outcome[unclear.is_share])
    finite = sizes[np.isfinite(sizes)].head(_MOST_COMPARISONS_NAMED)
    if len(finite):
        listed = ", ".join(f"{size_text(x, k in are_shares)} in {k}" for k, x in finite.items())
        yield f"{subject} would probably miss a difference of less than {listed}."
    if hopeless := list(sizes.index[np.isinf(sizes)]):
        more = " and others" * (len(hopeless) > _MOST_COMPARISONS_NAMED)
        yield (
            f"With so few runs, no difference in {', '.join(hopeless[:_MOST_COMPARISONS_NAMED])}"
            f"{more} could be significant. Raise seeds."
        )
