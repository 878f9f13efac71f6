"""Whether arms have one mechanism, and whether a setting makes the seeds more alike."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax._core.errors import InputError
from repuniv_jax._report.arms import Arm, arms_of
from repuniv_jax._report.figures import (
    PALETTE,
    canvas,
    curve_with_intervals,
    label_ticks,
    legend,
    literal,
)
from repuniv_jax._report.formats import SIGNIFICANT, listed, number_text
from repuniv_jax._report.grids import Grid, grid_of
from repuniv_jax._report.parts import Drawing, Part, Question, Table, frame_table
from repuniv_jax._report.sameness import families, pictures, trees
from repuniv_jax._report.sameness.ladder import Similarity, similarity_of
from repuniv_jax._report.sameness.pairs import RUNGS, Matrix, compared_runs, has_room, matrix
from repuniv_jax._saved import SIMILARITIES, SavedSweep
from repuniv_jax.stats._shared import LEAST_OF_THE_SAME, Likeness, mean_across, on_few_inputs, trend

Ladders = Mapping[Arm, Similarity | None]

_MOST_ARMS_COMPARED = 6
_MOST_PAIRS_PRINTED = 6
_CLEARLY_FURTHER = 4
_LEAST_TREND = 0.02
_SAME, _DIFFERENT, _UNDECIDED = "the same", "different", "not shown to differ"
_CLAIMS = {
    _SAME: {rung: f"the same {rung}" for rung in RUNGS} | {"inputs": "the same use of the inputs"},
    _DIFFERENT: {rung: f"different {rung}" for rung in RUNGS}
    | {"function": "different functions", "inputs": "different uses of the inputs"},
}


def between_arms(ladders: Ladders) -> pd.DataFrame:
    """For every two arms and each rung, how alike a run of one is to a run of the other."""
    compared = {arm: compared_runs(arm, fewest=1) for arm in ladders}
    if len(ladders) > _MOST_ARMS_COMPARED:
        compared = {}
    rows = []
    for (first, one), (second, other) in itertools.combinations(compared.items(), 2):
        if not (one and other and one.results is other.results) or len(one) == len(other) == 1:
            continue
        for rung in RUNGS:
            means = [_mean_of(ladders[arm], rung) for arm in (first, second)]
            within = min((x for x in means if np.isfinite(x.value)), default=means[0])
            mean = _across(one, other, rung)
            if mean:
                verdict = _verdict(one, other, rung, mean, within)
                rows.append((first.name, second.name, rung, *mean, within.value, verdict))
    columns = ["first", "second", "question", "value", "low", "high", "within", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def _mean_of(ladder: Similarity | None, rung: str) -> stats.Estimate:
    if ladder and rung in ladder.measures and ladder.measures[rung].verdict is not Likeness.NO_ROOM:
        return ladder.measures[rung].mean
    return stats.mean_interval([])


def _across(one: Arm, other: Arm, rung: str) -> stats.Estimate | None:
    pairs = matrix(one, SIMILARITIES[rung], other)
    if pairs is None:
        return None
    # Runs from one seed start alike, which says nothing about their arms.
    are_twins = [[x == y and x[0] is not None for y in other.seeds] for x in one.seeds]
    pairs = np.where(are_twins, np.nan, pairs)
    if np.isnan(pairs).all():
        return None
    mean = mean_across(pairs)
    if "inputs_compared" in one.analysis:
        mean = on_few_inputs(mean, float(one.analysis.inputs_compared.min()))
    return mean


def _verdict(one: Arm, other: Arm, rung: str, mean: stats.Estimate, within: stats.Estimate) -> str:
    if _part_somewhere(one, other, rung):
        return _DIFFERENT
    if mean.low >= LEAST_OF_THE_SAME:
        if has_room(one, rung) and has_room(other, rung):
            return _SAME
        return str(Likeness.NO_ROOM)
    if mean.high < min(LEAST_OF_THE_SAME, np.nan_to_num(within.low, nan=within.value)):
        return _DIFFERENT
    return _UNDECIDED


def _part_somewhere(one: Arm, other: Arm, rung: str) -> bool:
    """Whether, where runs differ most, every two of different arms lie far the furthest apart."""
    distances = matrix(Arm.joined([one, other]), f"contested_{rung}")
    if distances is None or min(len(one), len(other)) < 3:
        return False
    split = len(one)
    within = max(distances[:split, :split].max(), distances[split:, split:].max())
    return bool(distances[:split, split:].min() >= max(1, _CLEARLY_FURTHER * within))


def answer(between: pd.DataFrame) -> list[str]:
    """Of many arms, the two that differ most."""
    sentences = list(_by_pair(between))
    if len(sentences) < 2:
        return sentences
    differing = between[between.verdict == _DIFFERENT]
    if differing.empty:
        return ["No two arms are shown to differ in mechanism more than two seeds of one arm do."]
    rungs = [rung for rung in RUNGS if rung in set(differing.question)]
    furthest = differing[differing.question == rungs[0]].sort_values("value").iloc[0]
    is_that_pair = (between["first"] == furthest["first"]) & (between.second == furthest.second)
    return [
        f"Some of the arms differ more than two seeds of one arm do, in their {listed(rungs)}.",
        *_by_pair(between[is_that_pair]),
    ]


def _by_pair(between: pd.DataFrame) -> Iterator[str]:
    for (first, second), own in between.groupby(["first", "second"], sort=False):
        decided = own[own.verdict.isin(list(_CLAIMS))]
        claims = [
            f"{_CLAIMS[x.verdict][x.question]} ({x.value:z.2f})" for x in decided.itertuples()
        ]
        if claims and (_DIFFERENT in set(own.verdict) or _UNDECIDED not in set(own.verdict)):
            yield f"The arms {first} and {second} have {listed(claims)}, where 1 means identical."
        else:
            yield (
                f"The runs of {first} and {second} are not shown to differ more than two seeds do."
            )


def differ_in_steps(between: pd.DataFrame) -> bool:
    return bool(((between.question == "steps") & (between.verdict == _DIFFERENT)).any())


def parts(between: pd.DataFrame, arms: Sequence[Arm]) -> Iterator[Part]:
    if between.empty:
        return
    caption = (
        "Two arms are different if a run of one is less like a run of the other than two runs of "
        "the same arm are. Runs that share a seed are not compared."
    )
    headings = {"first": "arm", "second": "other arm", "question": "question"}
    headings |= {"value": "between them", "within": "within an arm", "verdict": "verdict"}
    rows = between.rename(columns={"low": "value_low", "high": "value_high"})
    formats = {"value": "z.2f", "within": "z.2f"}
    tables = [
        frame_table("Arm against arm", rows, headings, caption, formats=formats, most_rows=None)
    ]
    compared = list(filter(None, (compared_runs(arm, fewest=1) for arm in arms)))
    if len(between.groupby(["first", "second"])) == len(list(itertools.combinations(compared, 2))):
        groups = {runs.name: list(runs.runs.run) for runs in compared}
        tables.append(families.examples_table(Arm.joined(compared), groups))
    title, said = "Do the arms have one mechanism?", list(_by_pair(between))
    yield Part(Question.SAME, title, said, pictures.ARM_SIMILARITY, tables)
    if differ_in_steps(between):
        yield Part(Question.SAME, "The steps of each arm", drawing=trees.STEPS_OF_ARMS)


def table(ladders: Ladders, between: pd.DataFrame) -> Table:
    """For the terminal. A dash is a test that had no room to fail."""
    rows = []
    for arm, ladder in ladders.items():
        if ladder:
            values = [_mean_of(ladder, rung).value for rung in RUNGS]
            rows.append([f"within {arm.name}", *(number_text(x, "z.2f") for x in values)])
    telling = between[between.verdict != Likeness.NO_ROOM]
    by_pair = telling.groupby(["first", "second"], sort=False)
    if len(by_pair) <= _MOST_PAIRS_PRINTED:
        for (first, second), own in by_pair:
            values = own.set_index("question").value.reindex(RUNGS).tolist()
            rows.append([f"{first} and {second}", *(number_text(x, "z.2f") for x in values)])
    return Table("How alike two runs are, where 1 is identical", ["runs", *RUNGS], rows)


def trends(grid: Grid | None, ladders: Ladders) -> pd.DataFrame:
    """For each numeric setting and rung, how the seeds' similarity changes along it."""
    rows = []
    for axis, rung in itertools.product(grid.axes if grid else [], RUNGS):
        by_level = defaultdict(list)
        for arm, pairs in _telling_matrices(ladders, rung):
            by_level[arm.swept[axis]].append(pairs)
        if len(by_level) > 1:
            levels = sorted(by_level)
            found = trend([by_level[level] for level in levels])
            rows.append((axis, rung, levels[0], levels[-1], *found))
    columns = ["setting", "question", "lowest", "highest", "at_lowest", "at_highest"]
    found = pd.DataFrame(rows, columns=[*columns, "difference", "low", "high", "p"])
    return found.assign(p_holm=stats.holm(found.p))


def _telling_matrices(ladders: Ladders, rung: str) -> Iterator[tuple[Arm, Matrix]]:
    for arm, ladder in ladders.items():
        runs = compared_runs(arm)
        if runs and np.isfinite(_mean_of(ladder, rung).low):
            pairs = matrix(runs, SIMILARITIES[rung])
            assert pairs is not None
            yield arm, pairs


def about_trends(found: pd.DataFrame) -> Iterator[str]:
    for setting, own in found.groupby("setting", sort=False):
        none = f"The seeds are not shown to become more or less alike as {setting} rises."
        yield from list(clear_trends(own)) or [none]


def clear_trends(found: pd.DataFrame) -> Iterator[str]:
    clear = found[(found.p_holm < SIGNIFICANT) & (found.difference.abs() >= _LEAST_TREND)]
    for (setting, has_risen), rows in clear.groupby(["setting", clear.difference > 0]):
        changes = [
            f"{x.question} ({x.at_lowest:z.2f} at {x.lowest:g}, and {x.at_highest:z.2f} at "
            f"{x.highest:g})"
            for x in rows.itertuples()
        ]
        change = "more alike" if has_risen else "less alike"
        yield f"As {setting} rises, the seeds become {change} in their {listed(changes)}."


def trends_part(found: pd.DataFrame, grid: Grid, ladders: Ladders) -> Part:
    caption = (
        "The change is from the lowest value of the setting to the highest, along a straight line "
        "through all of its values, taken in order."
    )
    table = frame_table(
        "Along each setting", found, ["setting", "question", "difference", "p_holm"], caption
    )
    drawing = Drawing(
        "How alike the seeds are along the grid",
        lambda _: _draw_along(grid, ladders),
        "Each point is the mean similarity of two seeds of one arm, and its bar is its interval.",
        across_arms=True,
    )
    title = "Does a setting make the seeds converge?"
    return Part(Question.SAME, title, list(about_trends(found)), drawing, [table])


def agreement_along(results: SavedSweep) -> Figure:
    """Draw how alike the seeds of each arm are, against the first numeric setting of a grid."""
    arms = arms_of(results)
    grid = grid_of({arm: arm.reporter.statistics(arm) for arm in arms})
    ladders = {arm: similarity_of(arm) for arm in arms}
    if grid is None or not any(ladders.values()):
        raise InputError(
            f"{results.folder} is not a whole grid over one or two numeric settings whose runs "
            "were compared. Sweep one, as in d_hidden=64,128,256, with several seeds."
        )
    return _draw_along(grid, ladders)


def _draw_along(grid: Grid, ladders: Ladders) -> Figure:
    axis = grid.axes[0]
    levels = sorted({arm.swept[axis] for arm in ladders})
    lines = defaultdict(list)
    for arm in sorted(ladders, key=lambda arm: arm.swept[axis]):
        others = [f"{name}={value}" for name, value in arm.swept.items() if name != axis]
        lines[", ".join(others)].append(arm)
    rungs = [
        x for x in RUNGS if any(np.isfinite(_mean_of(own, x).value) for own in ladders.values())
    ]
    figure, panels = canvas(1, len(rungs), height=2.6, squeeze=False, sharey=True)
    for axes, rung in zip(panels[0], rungs, strict=True):
        for (name, arms), colour in zip(lines.items(), itertools.cycle(PALETTE)):
            places = [levels.index(arm.swept[axis]) for arm in arms]
            curve_with_intervals(
                axes, places, [_mean_of(ladders[x], rung) for x in arms], colour, name
            )
        label_ticks(axes.xaxis, [f"{level:g}" for level in levels], upright_up_to=4)
        axes.set(title=f"same {rung}", xlabel=literal(axis), ylim=(-0.05, 1.05))
    panels[0, 0].set_ylabel("similarity of two seeds")
    legend(figure, panels[0, 0])
    return figure
