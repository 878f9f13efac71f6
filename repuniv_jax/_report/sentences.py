"""The findings in plain sentences."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from repuniv_jax._report.arms import Arm
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.formats import SIGNIFICANT, bounded_change, listed, size_text
from repuniv_jax._report.grids import Grid

MOST_ARMS_DESCRIBED = 4
_MOST_COMPARISONS_NAMED = 3
_MOST_LEVELS_NAMED = 8
_INTERVAL = re.compile(r"\([^()]+ (to [^()]+|or more|or less)\)")


def about_intervals(sentences: Sequence[str]) -> str:
    """What a reader must know if any of the sentences has an interval."""
    if not any(map(_INTERVAL.search, sentences)):
        return ""
    return (
        "A range in parentheses says how sure a figure is: 95% of such ranges hold the true value."
    )


def about_shared_seeds(arm: Arm) -> Iterator[str]:
    if len(arm.independent) < len(arm):
        yield (
            f"These runs share seeds, so they count as {len(arm.independent)} runs: each test "
            "takes that many, and each interval is as wide as for that many."
        )


def about_grid(grid: Grid, arms: list[Arm]) -> Iterator[str]:
    known = {series: x for series, x in grid.thresholds.items() if np.isfinite(x.value)}
    for series, (value, low, high) in known.items():
        assert arms[0].success
        bounds = [
            "below the grid" if x == -np.inf else "above the grid" if x == np.inf else f"{x:.3g}"
            for x in (low, high)
        ]
        sureness = f" ({' to '.join(bounds)})"
        if np.isinf([low, high]).all():
            sureness = ", though so few seeds leave that very uncertain"
        yield (
            f"{f'For {series}, half' if series else 'Half'} of the runs {arms[0].success.verb} at "
            f"{grid.axes[0]} = {value:.3g}{sureness}."
        )
    steps = {arm.settings.get("steps") for arm in arms}
    if known and len(steps) == 1:
        yield f"That holds for {steps.pop():,} steps of training. With more steps it may move."
    if all(arm.success for arm in arms) and (not known or len(known) < len(grid.thresholds)):
        yield from _successes_along(grid.axes, arms)


def about_responses(grid: Grid, arms: list[Arm]) -> Iterator[str]:
    if any(np.isfinite(x.value) for x in grid.thresholds.values()):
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
            yield f"As {axis} rises, the runs that {arms[0].success.verb} are {listed(parts)}."


def about_many(findings: Findings) -> Iterator[str]:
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


def clearest_difference(comparisons: pd.DataFrame) -> Iterator[str]:
    clear = comparisons[comparisons.p_holm < SIGNIFICANT].sort_values("p_holm", kind="stable")
    for row in clear.head(1).to_dict("records"):
        yield f"Among the arms' other measures, the clearest difference is this. {_change(row)}"


def about_comparisons(comparisons: pd.DataFrame) -> Iterator[str]:
    tested = comparisons.dropna(subset="p_holm")
    if tested.empty:
        return
    is_clear = tested.p_holm < SIGNIFICANT
    count = is_clear.sum()
    yield (
        f"Of {len(tested)} comparison{'s' * (len(tested) > 1)} between arms, {count or 'none'} "
        f"{'are' if count > 1 else 'is'} significant."
    )
    clearest = tested[is_clear].sort_values("p_holm", kind="stable").head(_MOST_COMPARISONS_NAMED)
    yield from map(_change, clearest.to_dict("records"))
    if count < len(tested):
        yield from _what_could_be_found(tested[~is_clear], "The others" if count else "They")


def _change(row: Mapping[Any, Any]) -> str:
    return (
        f"From {row['first']} to {row['second']}, {row['outcome']} changes by "
        f"{bounded_change(row)}."
    )


def _what_could_be_found(unclear: pd.DataFrame, subject: str) -> Iterator[str]:
    sizes = unclear.groupby("outcome", sort=False).detectable.min().dropna()
    are_shares = set(unclear.outcome[unclear.is_share])
    finite = sizes[np.isfinite(sizes)].head(_MOST_COMPARISONS_NAMED)
    if len(finite):
        gaps = listed([f"{size_text(x, k in are_shares)} in {k}" for k, x in finite.items()])
        yield f"{subject} would probably miss a difference of less than {gaps}."
    if hopeless := list(sizes.index[np.isinf(sizes)]):
        more = " and others" * (len(hopeless) > _MOST_COMPARISONS_NAMED)
        yield (
            f"With so few runs, no difference in {', '.join(hopeless[:_MOST_COMPARISONS_NAMED])}"
            f"{more} could be significant. Raise seeds."
        )
