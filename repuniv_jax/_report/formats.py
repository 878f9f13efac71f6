"""Numbers and lists as findings quote them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd

Row: TypeAlias = Mapping[Any, Any] | pd.Series

SIGNIFICANT = 0.05
"""The level below which a corrected p-value counts as a finding."""


def interval(estimate: Sequence[Any], style: str = ".3g") -> str:
    """An `Estimate` or a `Comparison` as text, without whatever is not finite.

    Example:
        >>> interval((0.36, 0.24, 0.5), ".0%")
        '36% (24% to 50%)'
    """
    value, low, high = estimate[:3]
    if not math.isfinite(value):
        return "unknown"
    if not math.isfinite(low) or (low == 0 and high == math.inf):
        return f"{value:{style}}"
    if style.endswith("%") and value <= 1 < high < math.inf:  # a share ends at the whole
        high = 1
    if not math.isfinite(high):
        return f"{value:{style}} ({low:{style}} to unbounded)"
    return f"{value:{style}} ({low:{style}} to {high:{style}})"


def interval_in(row: Row, column: str, style: str) -> str:
    """`interval` for a row whose bounds are `{column}_low` and `_high`, or `low` and `high`."""
    if f"{column}_low" in row:
        return interval((row[column], row[f"{column}_low"], row[f"{column}_high"]), style)
    return interval((row[column], row["low"], row["high"]), style)


def change(comparison: Sequence[Any]) -> str:
    """A `Comparison` as a signed difference, with as many decimals as its interval warrants.

    Example:
        >>> change((1250.4, 1100.2, 1400.6))
        '+1,250 (+1,100 to +1,401)'
    """
    width = comparison[2] - comparison[1]
    decimals = 2
    if 0 < width < math.inf:
        decimals = min(6, max(0, 1 - math.floor(math.log10(width))))
    return interval(comparison, f"+,.{decimals}f")


def listed(items: Sequence[str], most: int | None = None) -> str:
    """Items as a sentence lists them. Any beyond the first `most` are only counted.

    Example:
        >>> listed(["a", "b", "c"])
        'a, b and c'
        >>> listed(["a", "b", "c"], most=1)
        'a and 2 more'
    """
    if most is not None and len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def counted(count: int, noun: str) -> str:
    """Such as `1 run` or `2 runs`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def number_text(value: float, style: str) -> str:
    """A number for a cell, or a dash if it is not finite.

    Example:
        >>> number_text(0.5, ".0%"), number_text(math.nan, ".0%")
        ('50%', '-')
    """
    if not math.isfinite(value):
        return "-"
    return f"{value:{style}}"


def range_over_arms(subject: str, by_arm: pd.Series, style: str) -> str:
    return (
        f"{subject} ranges from {by_arm.min():{style}} ({by_arm.idxmin()}) to "
        f"{by_arm.max():{style}} ({by_arm.idxmax()})."
    )


def what_follows(successful: int, runs: int) -> str:
    """The end of a headline, which says so if the findings leave out some runs."""
    if successful == runs:
        return ""
    if successful == 1:
        return " What follows is about that one."
    return " What follows is about those."
