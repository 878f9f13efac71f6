"""Numbers as findings quote them."""

import math
from collections.abc import Sequence
from typing import Any

from repuniv_jax.stats._survival import Survival

SIGNIFICANT = 0.05


def interval(estimate: Sequence[Any], style: str = ".3g") -> str:
    """An estimate with its interval.

    Args:
        estimate: A value and its two bounds, as an `Estimate` or a `Comparison` begins with.
        style: The format of each number.

    Returns:
        The text, without whatever is not finite.

    Example:
        >>> interval((0.36, 0.24, 0.5), ".0%")
        '36% (24% to 50%)'
    """
    value, low, high = estimate[:3]
    if not math.isfinite(value):
        return "unknown"
    if not math.isfinite(low):
        return f"{value:{style}}"
    upper = f"{high:{style}}" if math.isfinite(high) else "unbounded"
    return f"{value:{style}} ({low:{style}} to {upper})"


def change(comparison: Sequence[Any]) -> str:
    """A signed difference, with as many decimals as its interval's width warrants.

    Args:
        comparison: A difference and its two bounds, as a `Comparison` begins with.

    Returns:
        The text.

    Example:
        >>> change((1250.4, 1100.2, 1400.6))
        '+1,250 (+1,100 to +1,401)'
    """
    width = comparison[2] - comparison[1]
    decimals = min(6, max(0, 1 - math.floor(math.log10(width)))) if 0 < width < math.inf else 2
    return interval(comparison, f"+,.{decimals}f")


def time_to_goal(found: Survival, verb: str) -> str:
    """Say how many runs reached a goal, and when.

    Args:
        found: What `stats.survival` found.
        verb: What such a run has done, as in a `Goal`.

    Returns:
        One sentence.
    """
    if not found.events:
        return f"No run {verb} by step {found.curve.time.iloc[-1]:,.0f}."
    count = f"{found.events} of {found.events + found.censored} {verb}"
    if not math.isfinite(found.median.value):
        return f"{count}: too few for a median."
    return f"{count}, at a median step of {interval(found.median, ',.0f')}."
