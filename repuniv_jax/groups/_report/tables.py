"""The group study's statistics as small tables of text."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from repuniv_jax.groups._report.sentences import as_set, percent
from repuniv_jax.groups._report.statistics import TABLE_COLUMNS, GroupStatistics, table_means
from repuniv_jax.study import Arm, Table, frame_table, interval

_MOST_IRREPS_ALWAYS_LISTED = 12
_PRECEDENCE = "first second first_earlier second_earlier tied only_first only_second neither p_holm"
# The field of the statistics, the table's title, and its columns.
_FRAMES = (
    ("n_key_irreps", "Number of key irreps", "size count share"),
    (
        "thresholds",
        "With other thresholds for a key irrep",
        "threshold mean_size distinct_sets agreement",
    ),
    ("co_occurrence", "Irreps that are key together", "first second both expected p_holm"),
    ("precedence", "Order of learning", _PRECEDENCE),
    (
        "prediction",
        "Can the outcome be foreseen?",
        "irrep predictor step auc chance_low chance_high p_holm",
    ),
    ("init_against_split", "Variance explained by each seed", "outcome factor share p_holm"),
)
_BESIDE_UNTRAINED = {
    "cka": "CKA of two runs' neurons",
    "barrier_direct": "loss barrier between two runs",
    "barrier_matched": "the same after matching neurons",
    "coset_excess": "variance that cosets explain beyond chance",
}


def of_arm(arm: Arm, found: GroupStatistics) -> Iterator[Table]:
    if len(arm) > 1:
        yield _printed_only(_key_irreps(found))
        yield _printed_only(_commonest_sets(found, 5))
    yield _commonest_sets(found, 10)
    for field, title, columns in _FRAMES:
        if (frame := getattr(found, field)) is not None:
            yield frame_table(title, frame, columns.split())
    yield _means(found)


def paper_table(arms: Sequence[Arm]) -> Table:
    """The report has it as a figure."""
    means = table_means(arms)
    rows = []
    for arm in arms:
        cells = [f"{x:.2%}" if "fve" in k else f"{x:.3g}" for k, x in means.loc[arm.name].items()]
        rows.append([arm.label, str(len(arm)), *cells])
    header = [name.removeprefix("fve_").removesuffix("_loss") for name in TABLE_COLUMNS]
    title = "The paper's table: variance explained by the key irreps, then three losses"
    return _printed_only(Table(title, ["arm", "runs", *header], rows))


def _printed_only(table: Table) -> Table:
    return table._replace(in_report=False, in_terminal=True)


def _key_irreps(found: GroupStatistics) -> Table:
    irreps = found.irreps
    if len(irreps) > _MOST_IRREPS_ALWAYS_LISTED:
        irreps = irreps[irreps["count"] > 0]
    header = ["irrep", "key in", "share (95% Wilson)"]
    rows = [[row["feature"], _count(row), percent(row)] for _, row in irreps.iterrows()]
    if found.paper:
        counts = found.paper.irreps.set_index("irrep").paper
        header.append("paper")
        rows = [[*row, f"{counts[row[0]]}/{found.paper.runs}"] for row in rows]
    return Table("How often each irrep is key", header, rows)


def _commonest_sets(found: GroupStatistics, most: int) -> Table:
    commonest = found.sets.head(most).iterrows()
    rows = [[as_set(row["features"]), _count(row), percent(row)] for _, row in commonest]
    return Table("The commonest sets", ["key irreps", "runs", "share (95% Wilson)"], rows)


def _means(found: GroupStatistics) -> Table:
    means = found.same_solution | found.means
    rows = [
        [text, interval(means[name]), interval(means[f"untrained_{name}"])]
        for name, text in _BESIDE_UNTRAINED.items()
        if name in means and f"untrained_{name}" in means
    ]
    if (tau := found.order_against_dimension) and math.isfinite(tau.value):
        rows.append(["Kendall's tau of learning step against dimension", interval(tau), ""])
    return Table("Means with 95% intervals", ["", "trained", "untrained"], rows)


def _count(row: pd.Series) -> str:
    return f"{row['count']}/{row['runs']}"
