"""Numbers as findings quote them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from repuniv_jax.stats import Survival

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
    upper = f"{high:{style}}" if math.isfinite(high) else "unbounded"
    return f"{value:{style}} ({low:{style}} to {upper})"


def change(comparison: Sequence[Any]) -> str:
    """A `Comparison` as a signed difference, with as many decimals as its interval warrants.

    Example:
        >>> change((1250.4, 1100.2, 1400.6))
        '+1,250 (+1,100 to +1,401)'
    """
    width = comparison[2] - comparison[1]
    decimals = min(6, max(0, 1 - math.floor(math.log10(width)))) if 0 < width < math.inf else 2
    return interval(comparison, f"+,.{decimals}f")


def listed(items: Sequence[str]) -> str:
    """Items as a sentence lists them.

    Example:
        >>> listed(["a", "b", "c"])
        'a, b and c'
    """
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def number_text(value: float, style: str) -> str:
    """A number for a cell, or a dash if it is not finite.

    Example:
        >>> number_text(0.5, ".0%"), number_text(math.nan, ".0%")
        ('50%', '-')
    """
    return f"{value:{style}}" if math.isfinite(value) else "-"


def bounded_change(row: Mapping[str, Any]) -> str:
    """A row of the comparisons. Where runs had not arrived, a difference in time is a bound."""
    text = change((row["difference"], row["low"], row["high"]))
    value, _, limits = text.removesuffix(")").partition(" (")
    low, _, high = limits.partition(" to ")
    match row["bound"]:
        case "lower":
            return f"at least {value}" + f" ({low} or more)" * bool(low)
        case "upper":
            return f"at most {value}" + f" ({high} or less)" * bool(high)
        case "neither":
            return f"an unknown amount: {text} if waiting ends at step {row['horizon']:,.0f}"
    return text


def size_text(size: float, is_share: bool) -> str:
    """The size of a difference that could be found, to two digits."""
    if not 0 < size < math.inf:
        return "none: too few runs" if size > 0 else "-"
    if is_share:
        return f"{100 * size:.0f} points"
    decimals = 1 - math.floor(math.log10(size))
    return f"{round(size, decimals):,.{max(0, decimals)}f}"


def time_to_goal(found: Survival, verb: str) -> str:
    """A sentence on how many runs reached a goal, and when. `verb` is as in a `Goal`."""
    if not found.events:
        return f"No run {verb} by step {found.curve.time.iloc[-1]:,.0f}."
    count = f"{found.events} of {found.events + found.censored} {verb}"
    if not math.isfinite(found.median.value):
        return f"{count}, which is too few to give a typical time."
    if found.median.value == 0:
        return f"{count} before any training."
    return f"{count}, and half of all runs had done so by step {interval(found.median, ',.0f')}."
