"""The three networks that the analysis sets side by side."""

from repuniv_jax.study import GREY, PALETTE, Arm

COLOURS = {"constructed": PALETTE[4], "trained": PALETTE[0], "untrained": GREY}


def starts_untrained(arm: Arm) -> bool:
    return arm.settings.get("init", "fresh") == "fresh"


def labels(*arms: Arm) -> dict[str, str]:
    """What to call each, by its name in analysis.nc."""
    at_start = "untrained" if all(map(starts_untrained, arms)) else "at step 0"
    return {"constructed": "hand-built", "trained": "trained", "untrained": at_start}
