"""Whether runs are the same, on any task: the words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from repuniv_jax._report.arms import Arm
from repuniv_jax._report.formats import interval, listed, number_text
from repuniv_jax._report.parts import Drawing, Part, Question, Table
from repuniv_jax._report.similarity import (
    QUESTIONS,
    Family,
    Measured,
    Similarity,
    Split,
    compared_runs,
)
from repuniv_jax._report.similarity_figures import (
    agreement_over_time,
    arm_similarity,
    input_reliance,
    run_similarity,
)
from repuniv_jax.stats._shared import LEAST_OF_THE_SAME, Likeness

_MOST_COLUMNS_NAMED, _MOST_OF_THE_RELIANCE = 6, 0.8
_MEASURES = {
    "function": "outputs on held-out inputs",
    "mistakes": "which inputs they get wrong",
    "inputs": "outputs on shuffled inputs",
    "reliance": "reliance on each column",
    "parts": "neurons or heads, one to one",
    "geometry": "geometry (CKA)",
}
_NULLS = {"untrained": "for untrained networks", "rotated": "after a random rotation"}
# By question: if they are the same, if they are only alike, and if they are not even that.
_CLAIMS = {
    "function": (
        "compute the same function",
        "compute similar functions",
        "compute unrelated functions",
    ),
    "inputs": (
        "use their inputs in the same way",
        "use their inputs in similar ways",
        "are not shown to use their inputs alike",
    ),
    "parts": (
        "have the same {units}",
        "have some {units} in common",
        "have no single {units} that are shown to match",
    ),
    "geometry": (
        "have the same geometry",
        "have similar geometries",
        "are not shown to have similar geometries",
    ),
}
_BETWEEN = {
    "the same": ("the same function", "the same use of the inputs", "the same parts"),
    "different": ("different functions", "different uses of the inputs", "different parts"),
}

_HOW_TO_READ = (
    "Each small square compares two runs, and darker means more alike. Function compares their "
    "outputs. Inputs compares their outputs once the input is shuffled, which shows what they "
    "read. Parts compares their neurons or heads one to one, and geometry their layers as wholes. "
    "Similar runs stand together, so a family of them shows as a dark block."
)
RUN_SIMILARITY = Drawing(
    "Every run beside every other", run_similarity, _HOW_TO_READ, "same_function"
)
ARM_SIMILARITY = Drawing(
    "The runs of all arms beside each other",
    arm_similarity,
    f"{_HOW_TO_READ} Grey means that two runs were not compared.",
    "same_function",
    across_arms=True,
)
_RELIANCE = Drawing(
    "What each run relies on",
    input_reliance,
    "One line for each run. It is high at the columns of the input on which the run's output "
    "depends most.",
    "reliance",
    when=lambda arm: arm.analysis.reliance.notnull().any("run").sum() > 2,
)
_OVER_TIME = Drawing(
    "Agreement through training",
    agreement_over_time,
    "How alike up to ten of the runs are at each snapshot. The line is their mean, and the band "
    "goes from the run that is least like the others to the one that is most like them.",
    "progress_same_function",
)


def answer(found: Similarity) -> Iterator[str]:
    """For the top of a report."""
    measures = found.measures
    if measures["function"].verdict is Likeness.UNKNOWN:
        yield f"Only {found.runs} of them were compared, and it takes 3 to say how alike they are."
        return
    claims = [_claim(kind, found) for kind in QUESTIONS if kind in measures]
    yield f"Compared in pairs, they {listed(claims)}." + _but_geometry(found)
    if found.split:
        sizes = listed([str(len(family.runs)) for family in found.split.families])
        yield f"They fall into {len(found.split.families)} clear families, of {sizes} runs."


def parts(arm: Arm, found: Similarity | None) -> Iterator[Part]:
    if found is None:
        has_comparison = "other_run" in arm.results.analysis.coords
        if arm.study == "custom" and len(arm.successful) > 1 and not has_comparison:
            advice = (
                "These runs were not compared with each other. For that, give the task the two "
                "methods inputs(key, count) and forward(params, x, hook)."
            )
            yield Part(Question.SAME, "Not compared", [advice])
        return
    measures = found.measures
    yield Part(Question.SAME, "The same function?", list(_about_function(found)))
    yield Part(Question.SAME, "The same inputs?", list(_about_inputs(found)), _RELIANCE)
    if "parts" in measures:
        tables = [_measures_table(found), _layers_table(arm)]
        yield Part(Question.SAME, "The same parts?", list(_about_parts(found)), tables=tables)
    if found.split:
        sentences, table = list(_about_families(arm, found.split)), _families_table(found.split)
        yield Part(Question.SAME, "Are there families?", sentences, RUN_SIMILARITY, [table])
    else:
        none = (
            f"The {found.runs} runs do not fall into clear families. A family is found only if it "
            "has about four runs or more, and a wide gap parts it from the rest."
        )
        yield Part(Question.SAME, "Are there families?", [none], RUN_SIMILARITY)
    if "progress_same_function" in arm.analysis:
        yield Part(Question.WHEN, "When do the runs come to agree?", [_when(found)], _OVER_TIME)


def between_arms(rows: pd.DataFrame) -> Iterator[str]:
    for (first, second), own in rows.groupby(["first", "second"], sort=False):
        claims = [
            f"{_BETWEEN[row.verdict][QUESTIONS.index(row.question)]} ({row.value:.2f})"
            for row in own.itertuples()
            if row.verdict in _BETWEEN
        ]
        if (own.verdict == "different").any() or len(claims) == len(own):
            yield f"The arms {first} and {second} have {listed(claims)}, where 1 means identical."
        else:
            yield (
                f"The runs of {first} and {second} are not shown to differ more than two seeds do."
            )


def over_all_arms(rows: pd.DataFrame) -> list[str]:
    if rows.empty:
        return []
    differing = rows.question[rows.verdict == "different"].unique().tolist()
    if not differing:
        return ["No two arms are shown to differ in mechanism more than two seeds of one arm do."]
    return [
        f"Some of the arms differ more than two seeds of one arm do, in their {listed(differing)}."
    ]


def between_arms_table(rows: pd.DataFrame) -> Table:
    cells = [
        [
            x.first,
            x.second,
            x.question,
            interval((x.value, x.low, x.high), ".2f"),
            number_text(x.within, ".2f"),
            x.verdict,
        ]
        for x in rows.itertuples()
    ]
    header = ["arm", "other arm", "question", "between them", "within an arm", "verdict"]
    caption = (
        "Two arms are different if a run of one is less like a run of the other than two runs of "
        "the same arm are. Runs that share a seed are not compared."
    )
    return Table("Arm against arm", header, cells, caption=caption)


def _claim(kind: str, found: Similarity) -> str:
    same, alike, unlike = (claim.format(units=found.units) for claim in _CLAIMS[kind])
    return {Likeness.SAME: same, Likeness.CHANCE: unlike}.get(found.measures[kind].verdict, alike)


def _finding(kind: str, found: Similarity, how: str) -> str:
    is_known = found.measures[kind].verdict is not Likeness.UNKNOWN
    return (
        f"The runs {_claim(kind, found)}. " * is_known
        + f"{how} {_against_nulls(found.measures[kind])}."
    )


def _against_nulls(found: Measured) -> str:
    nulls = [f"{null.value:z.2f} {_NULLS[name]}" for name, null in found.nulls.items()]
    return interval(found.mean, "z.2f") + (f", against {listed(nulls)}" if nulls else "")


def _about_function(found: Similarity) -> Iterator[str]:
    measures = found.measures
    how = (
        "On a scale where 1 is identical and 0 is unrelated, their outputs on held-out inputs "
        "agree at"
    )
    yield _finding("function", found, how)
    if mistakes := measures.get("mistakes"):
        yield (
            f"Among the runs that make mistakes, those overlap at {_against_nulls(mistakes)}. "
            "Independent mistakes would give 0, and identical ones 1."
        )


def _about_inputs(found: Similarity) -> Iterator[str]:
    measures = found.measures
    yield (
        "Two networks can give the same answers by reading different parts of the input. To find "
        "out, each column of the input is shuffled among the examples, so that no column can stand "
        "in for another."
    )
    if "inputs" in measures:
        yield _finding("inputs", found, "On those inputs, their outputs agree at")
    if "reliance" in measures:
        yield (
            "A run's reliance on a column is how much its output changes when only that column "
            f"changes. The runs' reliances overlap at {_against_nulls(measures['reliance'])}."
        )


def _about_parts(found: Similarity) -> Iterator[str]:
    how = f"When two runs' {found.units} are paired off as well as can be, the pairs correlate at"
    yield _finding("parts", found, how)
    if "geometry" in found.measures and found.measures["parts"].verdict is not Likeness.SAME:
        how = "Geometry is which inputs a layer treats as similar, and its CKA between runs is"
        yield _finding("geometry", found, how)


def _but_geometry(found: Similarity) -> str:
    """Layers can be alike as wholes, though their single units are not."""
    verdicts = {kind: measured.verdict for kind, measured in found.measures.items()}
    if verdicts.get("parts") is not Likeness.CHANCE or verdicts["geometry"] is Likeness.CHANCE:
        return ""
    return f" As wholes, their layers do {_claim('geometry', found)}."


def _about_families(arm: Arm, split: Split) -> Iterator[str]:
    yield f"The runs fall into {len(split.families)} clear families."
    columns = arm.analysis.reliance.dropna("column", how="all").column.values
    relied_on = [_relied_on(family, columns) for family in split.families]
    for number, (family, own) in enumerate(zip(split.families, relied_on, strict=True), start=1):
        reads = f" It relies mostly on {own}." if own and len(set(relied_on)) > 1 else ""
        share = interval(family.share, ".0%")
        yield f"Family {number} has {len(family.runs)} runs, or {share}.{reads}"
    gaps = {kind: split.within[kind] - split.between[kind] for kind in split.within}
    kind = max(gaps, key=gaps.__getitem__)
    yield (
        f"They differ most in their {kind}, where runs of one family have a similarity of "
        f"{split.within[kind]:z.2f}, and runs of two families {split.between[kind]:z.2f}."
    )
    if split.loners:
        yield f"These fit no family: {listed(split.loners)}."


def _relied_on(family: Family, columns: Sequence[int]) -> str:
    order = np.argsort(family.reliance)[::-1]
    count = np.searchsorted(np.cumsum(np.take(family.reliance, order)), _MOST_OF_THE_RELIANCE) + 1
    named = listed([str(x) for x in sorted(np.take(columns, order[:count]))])
    return f"column{'s' * int(count > 1)} {named}" if count <= _MOST_COLUMNS_NAMED else ""


def _when(found: Similarity) -> str:
    if not found.agree_from:
        return "The runs end hardly more alike than they began."
    kinds = defaultdict(list)
    for kind, step in found.agree_from.items():
        kinds[step].append(kind)
    steps = [f"by step {step:,} in their {listed(kinds[step])}" for step in sorted(kinds)]
    return f"The runs are nearly as alike as they will get {', and '.join(steps)}."


def _measures_table(found: Similarity) -> Table:
    rows = [
        [
            _MEASURES[kind],
            interval(x.mean, "z.2f"),
            *(interval(x.nulls[name], "z.2f") if name in x.nulls else "-" for name in _NULLS),
            str(x.verdict),
        ]
        for kind, x in found.measures.items()
    ]
    caption = (
        f"Means over every two of the {found.runs} runs. They are called the same if they beat "
        f"each null, and the whole interval is above {LEAST_OF_THE_SAME}."
    )
    header = ["what is compared", "these runs", *_NULLS, "verdict"]
    return Table("Each measure beside its nulls", header, rows, caption=caption)


def _layers_table(arm: Arm) -> Table:
    names = {
        "same_parts": "match",
        "rotated_same_parts": "rotated",
        "untrained_same_parts": "untrained",
        "cka": "CKA",
        "untrained_cka": "untrained CKA",
    }
    runs = compared_runs(arm) or arm
    found = runs.analysis[[x for x in names if x in runs.analysis]].sel(
        other_run=list(runs.runs.run)
    )
    means = found.where(found.run != found.other_run).mean(["run", "other_run"]).to_pandas()
    means = means.dropna(how="all")
    rows = [[str(k), *(number_text(x, "z.2f") for x in row)] for k, row in means.iterrows()]
    header = ["layer", *(names[str(name)] for name in means)]
    caption = "The figures above are means over these layers."
    return Table("Layer by layer", header, rows if len(rows) > 1 else [], caption=caption)


def _families_table(split: Split) -> Table:
    rows = [[str(k), ", ".join(x.runs)] for k, x in enumerate(split.families, start=1)]
    return Table("The runs of each family", ["family", "runs"], rows)
