"""Whether an arm's runs fall into families, and what tells those apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from repuniv_jax import stats
from repuniv_jax._report.arms import Arm
from repuniv_jax._report.figures import (
    GREY,
    PALETTE,
    canvas,
    label_ticks,
    legend,
    pick_successful,
)
from repuniv_jax._report.formats import SIGNIFICANT, interval, listed
from repuniv_jax._report.parts import Drawing, Table
from repuniv_jax._report.sameness.pairs import (
    RUNGS,
    Matrix,
    compared_runs,
    has_room,
    input_sets,
    matrix,
    rung_matrices,
)
from repuniv_jax._saved import SavedSweep
from repuniv_jax.stats._shared import LEAST_OF_THE_SAME

_MOST_COLUMNS_NAMED = 6
_MOST_OF_THE_RELIANCE = 0.8
_LEAST_GAP = 0.1  # below it, a rung's mean does not show what parts the families
_MOST_EXAMPLES = 4
_MOST_OF_A_FAMILY = 0.75


class Family(NamedTuple):
    runs: list[str]
    share: stats.Estimate
    reliance: list[float]  # the mean share of each column of the input


@dataclass(frozen=True)
class Split:
    families: list[Family]
    loners: list[str]
    rungs: list[str]  # those that show families, from the top. A further set of inputs is one too
    within: dict[str, float]  # the mean similarity, by rung
    between: dict[str, float]
    p: float


def split_of(arm: Arm) -> Split | None:
    """The finest of the clear splits, after allowing for how many were looked for."""
    candidates = list(_candidates(arm))
    clear = []
    for rung, pairs in candidates:
        found = stats.families(pairs) if np.isfinite(pairs).all() else None
        if found and found.p * len(candidates) <= SIGNIFICANT:
            clear.append((rung, found))
    if not clear:
        return None
    above_parts = [found for rung, found in clear if rung != "parts"]
    labels, p = max(above_parts or [clear[0][1]], key=lambda found: found.labels.max())
    names = arm.runs.run.to_numpy()
    reliance = arm.analysis.reliance.dropna("column", how="all")
    families = []
    for family in range(labels.max() + 1):
        own = labels == family
        relied_on = reliance[own].mean("run").values.tolist()
        families.append(Family(list(names[own]), arm.share(own.sum()), relied_on))
    are_placed = np.triu(np.outer(labels >= 0, labels >= 0), 1)
    are_kin = np.equal.outer(labels, labels)
    matrices = rung_matrices(arm) | {_on_set(name): pairs for name, pairs in input_sets(arm)}
    return Split(
        families,
        loners=list(names[labels < 0]),
        rungs=list(dict.fromkeys(rung for rung, _ in clear)),
        within={rung: _mean(pairs[are_placed & are_kin]) for rung, pairs in matrices.items()},
        between={rung: _mean(pairs[are_placed & ~are_kin]) for rung, pairs in matrices.items()},
        p=p,
    )


def _candidates(arm: Arm) -> Iterator[tuple[str, Matrix]]:
    matrices = rung_matrices(arm)
    for rung in RUNGS:
        if rung not in matrices or (rung == "parts" and _has_the_same_features(arm, matrices)):
            continue
        # The cosine of two orders would stretch a smooth range of them, and so open gaps in it.
        if rung != "steps":
            yield rung, _with_no_room_as_alike(matrices[rung])
        distances = matrix(arm, f"contested_{rung}")
        if distances is not None and np.nanmax(distances) >= 1:
            yield rung, 1 - distances / np.nanmax(distances)
        if rung == "function":
            yield from ((_on_set(name), pairs) for name, pairs in input_sets(arm))


def _has_the_same_features(arm: Arm, matrices: dict[str, Matrix]) -> bool:
    """Then other neurons are only a disguise, such as twice the width."""
    if "features" not in matrices or not has_room(arm, "features"):
        return False
    return bool(np.nanmin(matrices["features"]) >= LEAST_OF_THE_SAME)


def _with_no_room_as_alike(pairs: Matrix) -> Matrix:
    """Two runs that a test cannot tell apart, though it tells each from the rest, are kin."""
    is_blank = np.isnan(pairs.diagonal()) & np.isfinite(pairs).any(axis=1)
    return np.where(np.outer(is_blank, is_blank), 1, pairs)


def _on_set(name: str) -> str:
    return f"answers on the inputs '{name}'"


def _mean(values: np.ndarray) -> float:
    return stats.mean_interval(values).value


def answer(split: Split) -> str:
    sizes = listed([str(len(family.runs)) for family in split.families])
    return (
        f"They fall into {len(split.families)} clear families, of {sizes} runs, which part in "
        f"their {split.rungs[0]}."
    )


def sentences(arm: Arm, split: Split | None) -> Iterator[str]:
    if split is None:
        yield (
            f"The {len(arm)} runs do not fall into clear families. A family is found only if it "
            "has about four runs or more, and a wide gap parts it from the rest."
        )
        return
    yield f"The runs fall into {len(split.families)} clear families."
    columns = arm.analysis.reliance.dropna("column", how="all").column.values
    relied_on = [_relied_on(family, columns) for family in split.families]
    for number, (family, own) in enumerate(zip(split.families, relied_on, strict=True), start=1):
        said = f"Family {number} has {len(family.runs)} runs, or {interval(family.share, '.0%')}."
        if own and len(set(relied_on)) > 1:
            said += f" It relies mostly on {own}."
        yield said
    yield _where_they_part(split)
    if split.loners:
        yield f"These fit no family: {listed(split.loners)}."


def _where_they_part(split: Split) -> str:
    rung = split.rungs[0]
    within, between = split.within[rung], split.between[rung]
    if within - between < _LEAST_GAP:
        return (
            f"They first part in their {rung}, but only on a small share of the inputs or "
            f"outputs. Over all of those, runs of two families agree at {between:z.2f}."
        )
    said = f"They first part in their {rung}, where runs of two families agree at {between:z.2f}"
    if np.isnan(within):
        return f"{said}."
    return f"{said}, and runs of one family at {within:z.2f}."


def _relied_on(family: Family, columns: Sequence[str]) -> str:
    order = np.argsort(family.reliance)[::-1]
    count = np.searchsorted(np.cumsum(np.take(family.reliance, order)), _MOST_OF_THE_RELIANCE) + 1
    if count > _MOST_COLUMNS_NAMED:
        return ""
    named = listed([str(columns[place]) for place in sorted(order[:count])])
    if count == 1:
        return f"column {named}"
    return f"columns {named}"


def tables(arm: Arm, split: Split | None) -> list[Table]:
    if split is None:
        return []
    rows = [[str(number), ", ".join(x.runs)] for number, x in enumerate(split.families, start=1)]
    names = [f"family {number}" for number in range(1, len(split.families) + 1)]
    parting = examples_table(arm, dict(zip(names, (x.runs for x in split.families), strict=True)))
    return [parting, Table("The runs of each family", ["family", "runs"], rows)]


def examples_table(arm: Arm, groups: dict[str, list[str]]) -> Table:
    """Inputs on which each group of runs is of one mind, and the groups are not."""
    rows = []
    if "example_answer" in arm.analysis:
        for question, kind in (("function", "held-out"), ("inputs", "shuffled")):
            rows += [[kind, *row] for row in _examples(arm, question, groups)][:_MOST_EXAMPLES]
    caption = (
        "Each row is an input, by its first numbers, and the answer that each group of runs gives "
        "to it: a class, or a number."
    )
    header = ["kind", "input", *groups]
    return Table("Inputs on which they part", header, rows, caption=caption, in_opening=True)


def _examples(arm: Arm, question: str, groups: dict[str, list[str]]) -> Iterator[list[str]]:
    if question not in arm.analysis.question:
        return
    names = ["example_answer", "example_input", "example_place"]
    saved = arm.results.analysis[names].sel(question=question, run=list(arm.runs.run))
    for number in saved.example.values:
        example = saved.sel(example=number)
        by_group = [example.example_answer.sel(run=runs).values for runs in groups.values()]
        usual = [float(np.median(own)) for own in by_group]
        gap = np.ptp(usual)
        agreeing = [np.mean(abs(own - x) < gap / 4) for own, x in zip(by_group, usual, strict=True)]
        if min(agreeing) >= _MOST_OF_A_FAMILY:
            text = " ".join(f"{x:.3g}" for x in example.example_input[0].dropna("entry").values)
            if example.example_place[0].notnull():
                text += f", at output {int(example.example_place[0])}"
            yield [text, *(f"{x:.3g}" for x in usual)]


def runs_by_family(arm: Arm) -> dict[str, list[str]]:
    """If there are no families, all runs go under an empty name."""
    compared = compared_runs(arm)
    split = compared and split_of(compared)
    if not split:
        return {"": list(arm.runs.run)}
    return {f"family {number}": x.runs for number, x in enumerate(split.families, start=1)}


def input_reliance(results: SavedSweep | Arm, arm: str | None = None) -> Figure:
    """Draw how much each run relies on each column of the input, in its family's colour."""
    chosen = pick_successful(results, arm, needs="reliance")
    shares = chosen.analysis.reliance.dropna("column", how="all").to_pandas()
    figure, axes = canvas(height=2.6, of=chosen)
    for (family, runs), colour in zip(runs_by_family(chosen).items(), PALETTE, strict=False):
        style = {"color": colour, "lw": 0.8, "alpha": max(0.2, len(runs) ** -0.4)}
        lines = axes.plot(shares.loc[runs].to_numpy().T, ".-", **style)
        lines[0].set_label(family or None)
    if "untrained_reliance" in chosen.analysis:
        untrained = chosen.analysis.untrained_reliance.sel(column=shares.columns).mean("run")
        axes.plot(untrained.values, "--", color=GREY, label="untrained")
    label_ticks(axes.xaxis, list(shares.columns), upright_up_to=20)
    axes.set(xlabel="column of the input", ylabel="share of the reliance", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend(figure, axes)
    return figure


RELIANCE = Drawing(
    "What each run relies on",
    input_reliance,
    "One line for each run. It is high at the columns of the input on which the run's output "
    "depends most.",
    "same_reliance",
    when=lambda arm: arm.analysis.reliance.notnull().any("run").sum() > 2,
)
