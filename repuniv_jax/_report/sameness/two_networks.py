"""How alike one network is to one other. Here the intervals are over the inputs."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from repuniv_jax._report.arms import Arm
from repuniv_jax._report.formats import interval, listed
from repuniv_jax._report.parts import Table
from repuniv_jax._report.sameness import ladder
from repuniv_jax._report.sameness.pairs import RUNGS, Measured, measured
from repuniv_jax.stats._shared import Likeness

MOST_PAIRS_DESCRIBED = 3
_MOST_PAIRS = 45


class Pair(NamedTuple):
    first: str
    second: str
    measures: dict[str, Measured]


def pairs_of(arm: Arm) -> list[Pair]:
    """None, if there would be too many to read."""
    names = list(itertools.combinations(arm.runs.run, 2))
    if len(names) > _MOST_PAIRS:
        return []
    pairs = []
    for first, second in names:
        two = arm.where(arm.runs.run.isin([first, second]).to_numpy())
        measures = {rung: measured(two, rung) for rung in RUNGS}
        pairs.append(Pair(first, second, {rung: own for rung, own in measures.items() if own}))
    return pairs


def sentences(pairs: list[Pair], units: str) -> Iterator[str]:
    for pair in pairs:
        said = ladder.down_the_ladder(f"{pair.first} and {pair.second}", pair.measures, units)
        yield " ".join(said)
    without_room = [rung for rung in RUNGS if any(_had_no_room(pair, rung) for pair in pairs)]
    if without_room:
        yield f"The test of {listed(without_room)} is left out where it had no room to fail."


def _had_no_room(pair: Pair, rung: str) -> bool:
    return rung in pair.measures and pair.measures[rung].verdict is Likeness.NO_ROOM


def table(pairs: list[Pair], *, with_intervals: bool) -> Table:
    def cell(pair: Pair, rung: str) -> str:
        if rung not in pair.measures or _had_no_room(pair, rung):
            return "-"
        if with_intervals:
            return interval(pair.measures[rung].mean, "z.2f")
        return f"{pair.measures[rung].mean.value:z.2f}"

    rows = [[f"{x.first} and {x.second}", *(cell(x, rung) for rung in RUNGS)] for x in pairs]
    caption = (
        "Each range says how far the figure could move with other inputs of the same kind. A dash "
        "is a test that had no room to fail."
    )
    title = "Every two networks, where 1 is identical"
    return Table(title, ["networks", *RUNGS], rows, caption=caption, in_opening=True)
