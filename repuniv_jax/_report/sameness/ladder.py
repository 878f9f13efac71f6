"""How far down the five questions an arm's runs agree, and where they part."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repuniv_jax._report.arms import Arm
from repuniv_jax._report.formats import interval, listed, number_text
from repuniv_jax._report.parts import Part, Question, Table
from repuniv_jax._report.sameness import families, pictures, trees
from repuniv_jax._report.sameness.families import Split
from repuniv_jax._report.sameness.pairs import (
    RUNGS,
    Measured,
    compared_runs,
    input_sets,
    judged,
    matrix,
    measured,
)
from repuniv_jax._saved import SIMILARITIES
from repuniv_jax.stats._shared import LEAST_OF_THE_SAME, Likeness

_MOST_OF_THE_WAY, _LEAST_RISE = 0.9, 0.1
_LEVELS = {LEAST_OF_THE_SAME: "nearly the same", 0.75: "similar", 0.4: "partly different"}
_NULLS = {
    "untrained": "for untrained networks",
    "rotated": "after a random rotation",
    "relabelled": "with the columns relabelled at random",
}


class _Wording(NamedTuple):
    claim: str
    compared: str
    how: str = ""
    why_no_room: str = ""


_WORDS = {
    "function": _Wording(
        "give {} answers",
        "answers on held-out inputs",
        "On a scale where 1 is identical and 0 is unrelated, their answers to held-out inputs",
    ),
    "mistakes": _Wording("make {} mistakes", "which inputs they get wrong"),
    "inputs": _Wording(
        "rely on {} inputs",
        "answers on shuffled inputs",
        "Two networks can give the same answers by reading different parts of the input. So each "
        "column of the input is shuffled among the examples, after which no column can stand in "
        "for another. Their answers to those inputs",
        "the input has only one column",
    ),
    "reliance": _Wording("", "reliance on each column"),
    "steps": _Wording(
        "take {} steps",
        "the order of their steps",
        "A network's steps are the order in which it combines the columns of its input. To find "
        "them, a layer is overwritten so that two columns are kept apart, which changes the "
        "answer only if they have met by then. The runs' orders",
        "there is no layer by which some columns have met and others have yet to",
    ),
    "features": _Wording(
        "hold {} features",
        "what their layers hold",
        "To see what a layer holds, it is overwritten with a blend of its states on three inputs. "
        "Layers that hold the same things answer alike, whichever neurons hold them. The runs' "
        "answers to such blends",
        "what follows each hooked layer is linear, or nearly so",
    ),
    "parts": _Wording(
        "have {} {units}",
        "neurons or heads, one to one",
        "When two runs' {units} are paired off as well as can be, the pairs",
        "a random rotation of the layer matches as well",
    ),
    "geometry": _Wording(
        "have {} geometries",
        "geometry (CKA)",
        "Geometry is which inputs a layer treats as similar, and CKA measures it. Their layers",
    ),
}


class OnMore(NamedTuple):
    """The question of function, on a further set of inputs."""

    measured: Measured
    accuracies: list[float]  # the lowest and the highest, if the set has answers


@dataclass(frozen=True)
class Similarity:
    """Of an arm's runs that reached the goal and share no seed."""

    runs: int
    units: str  # what its parts are, in words
    measures: dict[str, Measured]
    more_inputs: dict[str, OnMore] | None
    split: Split | None
    agree_from: dict[str, int]  # the step from which they are about as alike as at the end


def similarity_of(arm: Arm) -> Similarity | None:
    runs = compared_runs(arm)
    if runs is None or matrix(runs, "same_function") is None:
        return None
    split = families.split_of(runs)
    measures = {}
    for kind in SIMILARITIES:
        found = measured(runs, kind)
        if found and split and kind in split.rungs:  # however little the mean shows of it
            found = found._replace(verdict=Likeness.FAMILIES)
        if found:
            measures[kind] = found
    agree_from = {rung: _agree_from(runs, rung) for rung in RUNGS}
    known = {rung: step for rung, step in agree_from.items() if step is not None}
    return Similarity(len(runs), _units(runs), measures, _on_more(runs) or None, split, known)


def _units(arm: Arm) -> str:
    if "same_parts" not in arm.analysis:
        return ""
    layers = arm.analysis.same_parts.dropna("hook", how="all").hook.values
    kinds = {"heads" if name.endswith("pattern") else "neurons" for name in layers}
    return " and ".join(sorted(kinds, reverse=True))


def _on_more(arm: Arm) -> dict[str, OnMore]:
    found = {}
    for name, pairs in input_sets(arm):
        own = arm.results.analysis.sel(run=list(arm.runs.run), input_set=name)
        untrained = matrix(arm, "untrained_same_on_more", input_set=name)
        nulls = {} if untrained is None else {"untrained": untrained}
        accuracies = own.accuracy_on_more.dropna("run").values
        extremes = [accuracies.min().item(), accuracies.max().item()] if len(accuracies) else []
        found[name] = OnMore(judged(pairs, nulls, float(own.inputs_in_more.min())), extremes)
    return found


def _agree_from(arm: Arm, rung: str) -> int | None:
    curves = pictures.over_time(arm, rung)
    if curves is None:
        return None
    means = curves.mean(axis=1)
    rise = means.iloc[-1] - means.iloc[0]
    if rise < _LEAST_RISE:
        return None
    is_short = means < means.iloc[0] + _MOST_OF_THE_WAY * rise
    return int(means.index[np.flatnonzero(is_short)[-1] + 1])


def answer(found: Similarity) -> Iterator[str]:
    """For the top of a report."""
    rungs = {rung: found.measures[rung] for rung in RUNGS if rung in found.measures}
    telling = [rung for rung, own in rungs.items() if own.verdict is not Likeness.NO_ROOM]
    if rungs["function"].verdict is Likeness.UNKNOWN:
        values = listed([f"{rungs[rung].mean.value:z.2f} in {rung}" for rung in telling])
        yield (
            f"Only {found.runs} of them were compared, and it takes 3 to say how alike they are. "
            f"These agree at {values}, where 1 is identical."
        )
        return
    yield from down_the_ladder("Compared in pairs, where 1 is identical, they", rungs, found.units)
    if found.split:
        yield families.answer(found.split)
    for name, more in (found.more_inputs or {}).items():
        yield _about_more(name, more)
    aside = _but_geometry(found) + about_training(found)
    for rung in rungs:
        if rung not in telling:
            aside.append(f"The test of their {rung} had no room to fail, so it says nothing.")
    if aside:
        yield " ".join(aside)


def down_the_ladder(opening: str, rungs: dict[str, Measured], units: str) -> Iterator[str]:
    telling = {rung: own for rung, own in rungs.items() if own.verdict is not Likeness.NO_ROOM}
    claims = [f"{_claim(x, own, units)} ({own.mean.value:z.2f})" for x, own in telling.items()]
    are_same = [own.verdict is Likeness.SAME for own in telling.values()]
    parting = [*are_same, False].index(False)
    agreed, rest = claims[:parting], claims[parting:]
    if not (agreed and rest):
        yield f"{opening} {listed(claims)}."
        return
    yield f"{opening} {listed(agreed)}, but {rest[0]}."
    if rest[1:]:
        yield f"Below that, they {listed(rest[1:])}."


def _claim(kind: str, found: Measured, units: str) -> str:
    return _WORDS[kind].claim.format(_level(found), units=units)


def _level(found: Measured) -> str:
    """It goes by how alike they are, and not by the nulls."""
    if found.verdict is Likeness.SAME:
        return "the same"
    for least, words in _LEVELS.items():
        if found.mean.value >= least:
            return words
    return "different"


def about_training(found: Similarity) -> list[str]:
    """It speaks only where the likeness was there from the start."""
    from_the_start = []
    for rung in RUNGS:
        own = found.measures.get(rung)
        if own is None or own.by_training is not False or _level(own) == "different":
            continue
        untrained = own.nulls["untrained"].value
        if untrained > own.mean.value - _LEAST_RISE:
            from_the_start.append(f"{rung} ({untrained:z.2f})")
    if not from_the_start:
        return []
    return [
        f"They are not shown to be more alike than untrained networks in {listed(from_the_start)}."
    ]


def _but_geometry(found: Similarity) -> list[str]:
    """Layers can be alike as wholes, though their single units are not."""
    verdicts = {kind: own.verdict for kind, own in found.measures.items()}
    if verdicts.get("geometry") is not Likeness.SAME or verdicts.get("parts") is Likeness.SAME:
        return []
    value = found.measures["geometry"].mean.value
    return [f"As wholes, their layers do have the same geometry ({value:.2f})."]


def _about_more(name: str, more: OnMore) -> str:
    own = more.measured
    said = f"On the inputs '{name}' they give {_level(own)} answers ({own.mean.value:z.2f})"
    if not more.accuracies:
        return f"{said}."
    least, most = more.accuracies
    return f"{said}, and their accuracy goes from {least:.0%} to {most:.0%}."


def parts(arm: Arm, found: Similarity | None) -> Iterator[Part]:
    runs = compared_runs(arm)
    if found is None or runs is None:
        yield from _how_to_compare(arm)
        return
    said = {rung: list(_about(rung, found)) for rung in RUNGS}
    tables = [_measures_table(found), _layers_table(runs)]
    yield Part(Question.SAME, "The same function?", said["function"])
    yield Part(Question.SAME, "The same inputs?", said["inputs"], families.RELIANCE)
    yield Part(Question.SAME, "The same steps?", said["steps"], trees.STEPS)
    yield Part(Question.SAME, "The same features?", said["features"])
    yield Part(Question.SAME, "The same parts?", said["parts"], tables=tables)
    if len(runs) > 2:
        about = list(families.sentences(runs, found.split))
        tables = families.tables(runs, found.split)
        yield Part(Question.SAME, "Are there families?", about, pictures.RUN_SIMILARITY, tables)
    if "progress_same_function" in arm.analysis:
        title = "When do the runs come to agree?"
        yield Part(Question.WHEN, title, [_when(found)], pictures.OVER_TIME)


def _how_to_compare(arm: Arm) -> Iterator[Part]:
    has_comparison = "other_run" in arm.results.analysis.coords
    if arm.study == "custom" and len(arm.successful) > 1 and not has_comparison:
        advice = (
            "These runs were not compared with each other. For that, give the task the two "
            "methods inputs(key, count) and forward(params, x, hook)."
        )
        yield Part(Question.SAME, "Not compared", [advice])


def _about(rung: str, found: Similarity) -> Iterator[str]:
    measures = found.measures
    if rung not in measures:
        return
    yield _finding(rung, found)
    if rung == "function" and "mistakes" in measures:
        overlap = _with_nulls(measures["mistakes"])
        yield (
            f"Among the runs that make mistakes, those overlap at {overlap}. "
            "Independent mistakes would give 0, and identical ones 1."
        )
    if rung == "function" and found.more_inputs:
        yield from (_about_more(name, more) for name, more in found.more_inputs.items())
    if rung == "inputs" and "reliance" in measures:
        yield (
            "A run's reliance on a column is how much its output changes when only that column "
            f"changes. The runs' reliances overlap at {_with_nulls(measures['reliance'])}."
        )
    if rung == "parts" and "geometry" in measures and measures[rung].verdict is not Likeness.SAME:
        yield _finding("geometry", found)


def _finding(kind: str, found: Similarity) -> str:
    own, words = found.measures[kind], _WORDS[kind]
    if own.verdict is Likeness.NO_ROOM:
        return f"This test had no room to fail, because {words.why_no_room}. It counts for nothing."
    evidence = f"{words.how.format(units=found.units)} agree at {_with_nulls(own)}."
    if own.verdict is Likeness.UNKNOWN:
        return evidence
    said = f"The runs {_claim(kind, own, found.units)}. {evidence}"
    if own.verdict is Likeness.CHANCE:
        said += " That is not shown to be more than chance."
    elif own.verdict is Likeness.NEARLY:
        said += " It would take more runs or more inputs to call them the same."
    if own.by_training:
        said += " Training made them more alike."
    return said


def _with_nulls(found: Measured) -> str:
    said = interval(found.mean, "z.2f")
    nulls = [f"{null.value:z.2f} {_NULLS[name]}" for name, null in found.nulls.items()]
    if nulls:
        said += f", against {listed(nulls)}"
    return said


def _when(found: Similarity) -> str:
    if not found.agree_from:
        return "The runs end hardly more alike than they began."
    rungs = defaultdict(list)
    for rung, step in found.agree_from.items():
        rungs[step].append(rung)
    steps = [f"by step {step:,} in their {listed(rungs[step])}" for step in sorted(rungs)]
    return f"The runs are nearly as alike as they will get {', and '.join(steps)}."


def _measures_table(found: Similarity) -> Table:
    def cell(own: Measured, *nulls: str) -> str:
        return " ".join(interval(own.nulls[x], "z.2f") for x in nulls if x in own.nulls) or "-"

    measures = {_WORDS[kind].compared: own for kind, own in found.measures.items()}
    for name, more in (found.more_inputs or {}).items():
        measures[f"answers on '{name}'"] = more.measured
    rows = [
        [
            compared,
            interval(own.mean, "z.2f"),
            cell(own, "rotated", "relabelled"),
            cell(own, "untrained"),
            str(own.verdict),
        ]
        for compared, own in measures.items()
    ]
    caption = (
        f"Means over every two of the {found.runs} runs. They are called the same if the whole "
        f"interval is above {LEAST_OF_THE_SAME}, and they do not fall into families."
    )
    header = ["what is compared", "these runs", "by chance", "untrained", "verdict"]
    return Table("Each measure beside its nulls", header, rows, caption=caption)


def _layers_table(arm: Arm) -> Table:
    headings = {
        "same_parts": "match",
        "rotated_same_parts": "rotated",
        "untrained_same_parts": "untrained",
        "cka": "CKA",
        "untrained_cka": "untrained CKA",
    }
    headings = {name: heading for name, heading in headings.items() if name in arm.analysis}
    rows = []
    if headings:
        found = arm.analysis[list(headings)].sel(other_run=list(arm.runs.run))
        means = found.where(found.run != found.other_run).mean(["run", "other_run"]).to_pandas()
        for layer, row in means.dropna(how="all").iterrows():
            rows.append([str(layer), *(number_text(x, "z.2f") for x in row)])
    if len(rows) < 2:
        rows = []
    caption = "The figures for parts and geometry are means over these layers."
    return Table("Layer by layer", ["layer", *headings.values()], rows, caption=caption)
