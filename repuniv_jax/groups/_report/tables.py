"""The group study's statistics as small tables of text."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD, USED_LOSS_RATIO
from repuniv_jax.groups._report import circuits, likeness, lottery, mechanisms
from repuniv_jax.groups._report.features import are_on_several_groups, kind_order, used_or_key
from repuniv_jax.groups._report.sentences import as_set, percent
from repuniv_jax.groups._report.statistics import (
    TABLE_COLUMNS,
    GroupStatistics,
    Mechanism,
    table_means,
)
from repuniv_jax.stats import Estimate
from repuniv_jax.study import Arm, Table, frame_table, interval, number_text

_MOST_IRREPS_ALWAYS_LISTED = 12


def of_arm(arm: Arm, found: Mechanism) -> Iterator[Table]:
    if mechanisms.has_verdicts(arm):
        yield mechanisms.table(found.means)
        yield likeness.table(found.same_solution, found.same_circuits)
    if found.runs > 1:
        yield _irreps(found)
        yield _commonest_sets(found, 5)._replace(in_report=False, in_terminal=True)
        yield _commonest_sets(found, 10)
        yield from _frames(found)
    if found.circuits is not None:
        yield circuits.table(found.circuits)
    if found.neuron_prediction is not None:
        yield lottery.prediction_table(found.neuron_prediction)


def left_out(found: GroupStatistics) -> Table:
    rows = [[measures, reason] for measures, reason in found.left_out.items()]
    caption = "Measures that do not apply to these networks. Their cells are empty."
    return Table("Left out", ["measures", "why"], rows, caption=caption)


def across_arms(found: Mapping[Arm, GroupStatistics]) -> Iterator[Table]:
    if len(found) > 1:
        yield _overview(found)
    if are_on_several_groups(list(found)):
        yield _kinds(found)
    yield _paper_table([arm.successful for arm in found if arm.successful])


def _overview(found: Mapping[Arm, GroupStatistics]) -> Table:
    rows = []
    for arm, own in found.items():
        failures = [f"{n} {x}" for x, n in own.outcomes.items() if not x.is_success]
        step = number_text(own.grokking.median.value if own.grokking else math.nan, ",.0f")
        used = used_or_key(arm.successful).sum(axis=1).mean() if arm.successful else math.nan
        judged = own.among_generalised.mechanisms if own.among_generalised else None
        verdicts = ", ".join(f"{n} {x}" for x, n in (judged or {}).items() if n)
        counts = [f"{own.generalised}/{len(arm)}", verdicts, step, number_text(used, ".1f")]
        rows.append([arm.label, *counts, ", ".join(failures)])
    header = [
        "arm",
        "generalised",
        "mechanism",
        "median grok step",
        "irreps used",
        "the other runs",
    ]
    caption = "Irreps used is the mean over the runs that generalised."
    return Table("The arms", header, rows, in_terminal=True, caption=caption, in_opening=True)


def _kinds(found: Mapping[Arm, GroupStatistics]) -> Table:
    cells: dict[str, dict[str, str]] = {}
    for arm, own in found.items():
        if own.among_generalised:
            cells[arm.label] = {
                row["feature"]: f"{row['mean_used']:.1f} of {row['in_group']}"
                for _, row in own.among_generalised.kinds.iterrows()
            }
    kinds = sorted({kind for own in cells.values() for kind in own}, key=kind_order)
    rows = [[label, *(own.get(kind, "-") for kind in kinds)] for label, own in cells.items()]
    caption = (
        "How many of its group's non-trivial irreps of each complex dimension and type a run that "
        "generalised uses, on average. A dash means that the group has none."
    )
    return Table("Irreps used, by kind", ["arm", *kinds], rows, in_terminal=True, caption=caption)


def _paper_table(arms: list[Arm]) -> Table:
    """The report has it as a figure."""
    rows = []
    for arm, (_, means) in zip(arms, table_means(arms).iterrows(), strict=True):
        cells = [number_text(x, ".2%" if "fve" in name else ".3g") for name, x in means.items()]
        rows.append([arm.label, str(len(arm)), *cells])
    header = [name.removeprefix("fve_").removesuffix("_loss") for name in TABLE_COLUMNS]
    title = "The paper's table: variance explained by the key irreps, then three losses"
    return Table(title, ["arm", "runs", *header], rows, in_report=False, in_terminal=True)


def _irreps(found: Mechanism) -> Table:
    key = found.irreps.set_index("feature")
    columns = {
        "key in": key.apply(_count, axis=1),
        "share (95% Wilson)": key.apply(percent, axis=1),
    }
    is_shown = (key["count"] > 0) | (len(key) <= _MOST_IRREPS_ALWAYS_LISTED)
    caption = (
        f"Of the {found.runs} runs that generalised. Key is the paper's threshold on the logits, "
        "by which a lookup table has every irrep."
    )
    if found.used_irreps is not None:
        used = found.used_irreps.set_index("feature")
        columns["used in"], is_shown = used.apply(_count, axis=1), is_shown | (used["count"] > 0)
        caption += (
            " An irrep is used if it has neurons, removing it multiplies the training loss by "
            f"more than {USED_LOSS_RATIO}, and the run's neurons keep to single irreps beyond "
            "chance. A lookup table uses none."
        )
    if found.paper:
        counts = found.paper.irreps.set_index("irrep").paper
        columns["paper"] = counts.astype(str) + f"/{found.paper.runs}"
    cells = pd.DataFrame(columns, index=key.index).reset_index()
    shown, folded = (cells[rows.values].values.tolist() for rows in (is_shown, ~is_shown))
    header = ["irrep", *columns]
    return Table("Each irrep", header, shown, in_terminal=True, caption=caption, folded=folded)


def _commonest_sets(found: Mechanism, most: int) -> Table:
    commonest = found.sets.head(most).iterrows()
    rows = [[as_set(row["features"]), _count(row), percent(row)] for _, row in commonest]
    caption = "How many runs have exactly each set of key irreps."
    if len(found.sets) > most:
        caption += f" Another {len(found.sets) - most} occur."
    return Table(
        "The commonest sets", ["key irreps", "runs", "share (95% Wilson)"], rows, caption=caption
    )


def _frames(found: Mechanism) -> Iterator[Table]:
    yield frame_table(
        "Number of key irreps",
        found.n_key_irreps,
        ["size", "count", "share"],
        "How many runs have each number of key irreps.",
    )
    yield frame_table(
        "With other thresholds for a key irrep",
        found.thresholds,
        ["threshold", "mean_size", "distinct_sets", "agreement"],
        "Agreement is the chance that two runs have the same set. A threshold is folded away if it "
        f"gives what the paper's {KEY_THRESHOLD} does.",
        says_nothing=_like_the_papers(found.thresholds),
    )
    yield frame_table(
        "Irreps that are key together",
        together := found.co_occurrence,
        ["first", "second", "both", "expected", "p_holm"],
        "Runs that have both, beside the number expected if the two were independent (Fisher's "
        "test). Pairs within one run of that number are folded away.",
        says_nothing=(together.both - together.expected).abs() <= 1,
    )
    if (order := found.precedence) is not None:
        yield frame_table(
            "Order of learning",
            order,
            ["first", "second", "first_earlier", "second_earlier", "tied", "p_holm"],
            "Runs that learned both, by which came first (sign test). It takes six that agree, "
            "and more with every row, to be significant. Near ties are folded away."
            + _about_dimension(found.order_against_dimension),
            says_nothing=(order.first_earlier - order.second_earlier).abs() <= 2,
        )
    if found.prediction is not None:
        yield frame_table(
            "Can the outcome be foreseen?",
            found.prediction,
            ["irrep", "predictor", "step", "auc", "chance_low", "chance_high", "p_holm"],
            "Held-out AUC for whether the irrep ends up key, beside 95% of what shuffled labels "
            "give. A predictor that is weaker than chance high cannot be found with these runs.",
        )
    if (shares := found.init_against_split) is not None:
        yield frame_table(
            "Variance explained by each seed",
            shares,
            ["outcome", "factor", "runs", "share", "p_holm"],
            "Any share up to the top of its interval is consistent with these runs.",
        )


def _about_dimension(tau: Estimate | None) -> str:
    if not tau or not math.isfinite(tau.value):
        return ""
    return (
        f" Kendall's tau of the step against the irrep's dimension is {interval(tau, '.2f')}, "
        "where 1 means smallest first and chance gives 0."
    )


def _like_the_papers(thresholds: pd.DataFrame) -> pd.Series:
    is_the_papers = thresholds.threshold == KEY_THRESHOLD
    return (thresholds.mean_size == thresholds.mean_size[is_the_papers].item()) & ~is_the_papers


def _count(row: pd.Series) -> str:
    return f"{row['count']:.0f}/{row['runs']:.0f}"
